"""What every benchmark is built from. It knows no model and no operator."""

from .agree import check_close
from .fresh import fresh
from .group import QUICK, THREADS, Figure, Group, Target, once, pick
from .timing import alternate

__all__ = ["QUICK", "THREADS", "Figure", "Group", "Target", "alternate", "check_close", "fresh", "once", "pick"]
