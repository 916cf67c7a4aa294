"""The occupied voxels of an unbounded grid at strides 1, 2, 4 and so on, and the ways between them and the points."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

import pv_ops
from pv_models.layers.geometry import Geometry
from pv_ops.profiling import reports

CORNERS = 0, 1, 3, 4, 9, 10, 12, 13  # the taps of a 2 x 2 x 2 cube in the lowest corner of a 3 x 3 x 3 kernel


@dataclass(frozen=True, eq=False)
class VoxelLevel:
    """V voxels, sorted by (cloud, x, y, z). Each table is built when it is first read, and then kept."""

    coords: Tensor  # (V, 3) int64, in steps of this level
    batch: Tensor  # (V,)
    cell: Tensor  # (N,) each point's voxel
    points: Tensor  # (N, 3) in steps of the finest level
    stride: int

    @cached_property
    def same(self) -> Tensor:
        """(V, 27): convolves this level onto itself."""
        return pv_ops.submanifold_map(self.coords, batch=self.batch)

    @property
    def down(self) -> Tensor:
        """(V', 8): convolves this level onto the coarser one."""
        return self._strided.table

    @cached_property
    def up(self) -> Tensor:
        """(V, 8): convolves the coarser level onto this one."""
        return pv_ops.transposed_map(self.down, len(self.coords), check=False)

    @cached_property
    @reports("irregular")
    def coarser(self) -> "VoxelLevel":
        coords, batch, _ = self._strided
        return VoxelLevel(coords, batch, self.up.amax(1).index_select(0, self.cell), self.points, 2 * self.stride)

    def voxelize(self, feat: Tensor) -> Tensor:
        """(V, C): the mean of feat (N, C) over each voxel's points."""
        return pv_ops.weighted_scatter(feat, self.cell[:, None], self._shares, len(self.coords), check=False)

    def devoxelize(self, feat: Tensor) -> Tensor:
        """(N, C): feat (V, C), interpolated trilinearly between the voxels around each point that exist."""
        pv_ops.check_features("feat", feat, len(self.coords), None)
        return pv_ops.weighted_gather(feat, *self._corners, check=False)

    @cached_property
    def _strided(self) -> pv_ops.StridedMap:
        return pv_ops.strided_map(self.coords, batch=self.batch)

    @cached_property
    @reports("irregular")
    def _shares(self) -> Tensor:
        return self.cell.bincount().to(self.points.dtype).reciprocal_().index_select(0, self.cell)[:, None]

    @cached_property
    @reports("irregular")
    def _corners(self) -> tuple[Tensor, Tensor]:
        """Rows and weights (N, 8). A point's own voxel is one of its corners, so `same` has the others."""
        shift = self.points / self.stride - self.coords.to(self.points.dtype).index_select(0, self.cell)
        shift = torch.stack(shift.unbind(1))  # (3, N), as torch is several times slower along short rows
        low = shift.floor().clamp_(-1, 0)
        first = (low[0] * 9 + low[1] * 3 + low[2] + 13).long().add_(self.cell, alpha=27)
        rows = self.same.flatten().index_select(0, (first + first.new_tensor(CORNERS)[:, None]).flatten()).view(8, -1)
        shift -= low
        x, y, z = torch.stack([1 - shift, shift], 1)
        weights = (x[:, None, None] * y[:, None] * z).flatten(0, 2).mul_(rows.add(1).clamp_max_(1))
        weights /= weights.sum(0) + 1e-8
        return rows.T.contiguous(), weights.T.contiguous()


def voxel_level(geometry: Geometry, size: float) -> VoxelLevel:
    """The finest level, in which a point's voxel is pos / size, rounded. It is built once for a geometry.

    Example:
        >>> level = voxel_level(Geometry(torch.tensor([[0.1, 0, 0], [-0.1, 0, 0], [0.4, 0, 0]])), 0.5)
        >>> level.coords.tolist(), level.cell.tolist(), level.coarser.cell.tolist()
        ([[0, 0, 0], [1, 0, 0]], [0, 0, 1], [0, 0, 0])
    """
    check_voxel(size)
    return geometry.build(_finest, size)


def check_voxel(size: float) -> None:
    if not 0 < size < math.inf:
        raise ValueError(f"the voxel size must be positive and finite, not {size}")


@reports("irregular")
def _finest(geometry: Geometry, size: float) -> VoxelLevel:
    # A product, because a GPU and a CPU divide by a number differently.
    points = geometry.pos.detach().to(torch.promote_types(geometry.pos.dtype, torch.float32)) * (1 / size)
    cells = pv_ops.grid_subsample(points.round(), 1, batch=geometry.batch)
    return VoxelLevel(cells.coords, cells.batch, cells.cell.int(), points, 1)
