from pv_models.networks.base import Network

PRESETS: dict = {}


class SONet(Network):
    pass
