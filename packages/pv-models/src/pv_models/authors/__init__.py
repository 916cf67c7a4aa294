"""The checkpoints of PVCNN's authors."""

from pv_models.authors.names import convert
from pv_models.authors.pickles import read_state

__all__ = ["convert", "read_state"]
