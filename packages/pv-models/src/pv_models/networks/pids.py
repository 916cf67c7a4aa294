from pv_models.networks.base import Network

PRESETS: dict = {}


class PIDS(Network):
    pass
