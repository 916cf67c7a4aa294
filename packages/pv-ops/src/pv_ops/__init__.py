"""Operators on ragged batches of points: geometry builds tables, and features flow through them."""

from pv_ops._checks import check_features, check_points
from pv_ops._dispatch import has_kernels
from pv_ops._gpu import gpu_kernels
from pv_ops.conv import Precision, linear, table_conv
from pv_ops.dropout import dropout
from pv_ops.gather import gather_max, weighted_gather, weighted_scatter
from pv_ops.kernel_points import Neighbours, kernel_depthwise, kernel_sum
from pv_ops.neighbours import ball_query, interpolate, interpolation_weights, knn, radius_search
from pv_ops.norm import batch_norm
from pv_ops.sampling import furthest_point_sample
from pv_ops.segment import batch_offsets, segment_max, segment_mean, segment_sum
from pv_ops.sparse import StridedMap, Subsample, grid_subsample, strided_map, submanifold_map, transposed_map
from pv_ops.voxel import (
    VoxelGrid,
    Voxels,
    cover,
    devoxelize,
    kernel_map,
    to_unit_cube,
    voxel_grid,
    voxelize,
)

__all__ = [
    "Neighbours",
    "Precision",
    "StridedMap",
    "Subsample",
    "VoxelGrid",
    "Voxels",
    "ball_query",
    "batch_norm",
    "batch_offsets",
    "check_features",
    "check_points",
    "cover",
    "devoxelize",
    "dropout",
    "furthest_point_sample",
    "gather_max",
    "gpu_kernels",
    "grid_subsample",
    "has_kernels",
    "interpolate",
    "interpolation_weights",
    "kernel_depthwise",
    "kernel_map",
    "kernel_sum",
    "knn",
    "linear",
    "radius_search",
    "segment_max",
    "segment_mean",
    "segment_sum",
    "strided_map",
    "submanifold_map",
    "table_conv",
    "to_unit_cube",
    "transposed_map",
    "voxel_grid",
    "voxelize",
    "weighted_gather",
    "weighted_scatter",
]
