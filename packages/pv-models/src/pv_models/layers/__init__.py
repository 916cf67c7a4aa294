"""Layers on flat, channels-last points: pos (N, 3), feat (N, C), batch (N,) sorted."""

from pv_models.layers.abstraction import Ball, FeaturePropagation, SetAbstraction
from pv_models.layers.dense import MLP, Dense
from pv_models.layers.edgeconv import EdgeConv
from pv_models.layers.geometry import Geometry
from pv_models.layers.kpconv import KPConv
from pv_models.layers.point_operator import PointOperator
from pv_models.layers.pvconv import PVConv
from pv_models.layers.slices import SliceRNN
from pv_models.layers.sparse_conv import SparseConv, SparseDown, SparseResidual, SparseUp
from pv_models.layers.spiderconv import SpiderConv
from pv_models.layers.tnet import TNet
from pv_models.layers.unet import VoxelUNet
from pv_models.layers.voxel_levels import VoxelLevel, voxel_level
from pv_models.layers.xconv import XConv

__all__ = [
    "MLP",
    "Ball",
    "Dense",
    "EdgeConv",
    "FeaturePropagation",
    "Geometry",
    "KPConv",
    "PVConv",
    "PointOperator",
    "SetAbstraction",
    "SliceRNN",
    "SparseConv",
    "SparseDown",
    "SparseResidual",
    "SparseUp",
    "SpiderConv",
    "TNet",
    "VoxelLevel",
    "VoxelUNet",
    "XConv",
    "voxel_level",
]
