from pv_models.networks.base import Network

PRESETS: dict = {}


class KPNet(Network):
    pass
