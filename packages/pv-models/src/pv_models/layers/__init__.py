"""Layers on flat, channels-last points: pos (N, 3), feat (N, C), batch (N,) sorted."""

from pv_models.layers.abstraction import Ball, FeaturePropagation, SetAbstraction
from pv_models.layers.dense import MLP, Dense
from pv_models.layers.geometry import Geometry
from pv_models.layers.pvconv import PVConv
from pv_models.layers.tnet import TNet

__all__ = ["MLP", "Ball", "Dense", "FeaturePropagation", "Geometry", "PVConv", "SetAbstraction", "TNet"]
