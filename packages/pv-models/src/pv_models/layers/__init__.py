"""Layers on flat, channels-last points: pos (N, 3), feat (N, C), batch (N,) sorted."""

from pv_models.layers.dense import Dense
from pv_models.layers.geometry import Geometry
from pv_models.layers.pvconv import PVConv

__all__ = ["Dense", "Geometry", "PVConv"]
