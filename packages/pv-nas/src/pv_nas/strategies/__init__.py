"""The strategies, by name. They import no torch."""

from pv_nas.strategies.base import Strategy
from pv_nas.strategies.evolution import Evolution
from pv_nas.strategies.paper import PaperShsade
from pv_nas.strategies.shsade import Shsade

STRATEGIES: dict[str, type[Strategy]] = {
    "shsade": Shsade,
    "shsade-paper": PaperShsade,
    "evolution": Evolution,
    "random": Strategy,
}
