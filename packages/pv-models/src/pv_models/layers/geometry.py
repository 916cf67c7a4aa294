"""The tables that layers derive from positions, built once for a batch and shared."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

import pv_ops

T = TypeVar("T")


class Geometry:
    """The positions of one batch. Pass the same one to every layer on these points, and they share its tables.

    `clouds` is for capturing inference in a CUDA graph, where nothing may be read from the device. With it, pos and
    batch are taken as right, and tables are padded to sizes that do not depend on them.
    """

    def __init__(self, pos: Tensor, batch: Tensor | None = None, *, clouds: int | None = None) -> None:
        self.pos, self.padded = pos, clouds is not None
        if clouds is None:
            self.batch = pv_ops.check_points(pos, batch)
        else:
            self.batch = pos.new_zeros(len(pos), dtype=torch.int64) if batch is None else batch.long()
        self.offsets = pv_ops.batch_offsets(self.batch, clouds)
        self.clouds = len(self.offsets) - 1
        self._built: dict[Hashable, Any] = {}

    def build(self, make: Callable[..., T], *args: Hashable) -> T:
        """make(self, *args), computed the first time that it is asked for."""
        if (make, args) not in self._built:
            # Tables have sizes that depend on the data, so compiling their making gains nothing.
            run = torch.compiler.disable(make) if torch.compiler.is_compiling() else make
            self._built[make, args] = run(self, *args)
        return self._built[make, args]

    def forget(self) -> None:
        """Free the tables."""
        self._built = {}

    def voxel_grid(self, resolution: int, normalize: bool) -> pv_ops.VoxelGrid:
        return self.build(_voxel_grid, resolution, normalize)


def _unit_cube(geometry: Geometry, normalize: bool) -> Tensor:
    return pv_ops.to_unit_cube(geometry.pos, geometry.batch, normalize=normalize, clouds=geometry.clouds, check=False)


def _voxel_grid(geometry: Geometry, resolution: int, normalize: bool) -> pv_ops.VoxelGrid:
    unit, clouds = geometry.build(_unit_cube, normalize), geometry.clouds
    return pv_ops.voxel_grid(unit, resolution, geometry.batch, clouds=clouds, padded=geometry.padded, check=False)
