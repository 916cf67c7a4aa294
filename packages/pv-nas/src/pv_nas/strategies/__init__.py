"""The strategies, by name. They import no torch."""

from pv_nas.strategies.base import Strategy

STRATEGIES: dict[str, type[Strategy]] = {"random": Strategy}
