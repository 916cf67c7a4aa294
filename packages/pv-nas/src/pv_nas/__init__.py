"""Architecture search: strategies over any discrete space, and the networks of pv3d to try them on."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pv_nas.errors import SearchError
    from pv_nas.journal import read_journal
    from pv_nas.result import Result
    from pv_nas.running import minimize
    from pv_nas.search import Search
    from pv_nas.space import Space
    from pv_nas.trial import Trial

__all__ = ["Result", "Search", "SearchError", "Space", "Trial", "minimize", "read_journal"]


def __getattr__(name: str) -> Any:
    # On first use, since `pv3d --help` imports this package. The lightest modules come first.
    for module in ("errors", "trial", "space", "result", "search", "journal", "running") if name in __all__ else ():
        if found := getattr(import_module(f"{__name__}.{module}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
