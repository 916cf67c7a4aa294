"""The tables that layers derive from positions, built once for a batch and shared."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

import pv_ops

T = TypeVar("T")


class Geometry:
    """The positions of one batch. Pass the same one to every layer on these points, and they share its tables."""

    def __init__(self, pos: Tensor, batch: Tensor | None = None) -> None:
        self.pos = pos
        self.batch = pv_ops.check_points(pos, batch)
        self.offsets = pv_ops.batch_offsets(self.batch)
        self._built: dict[Hashable, Any] = {}

    def build(self, make: Callable[..., T], *args: Hashable) -> T:
        """make(self, *args), computed the first time that it is asked for."""
        if (make, args) not in self._built:
            # Tables have sizes that depend on the data, so compiling their making gains nothing.
            run = torch.compiler.disable(make) if torch.compiler.is_compiling() else make
            self._built[make, args] = run(self, *args)
        return self._built[make, args]

    def voxel_grid(self, resolution: int, normalize: bool) -> pv_ops.VoxelGrid:
        return self.build(_voxel_grid, resolution, normalize)


def _unit_cube(geometry: Geometry, normalize: bool) -> Tensor:
    return pv_ops.to_unit_cube(geometry.pos, geometry.batch, normalize=normalize, check=False)


def _voxel_grid(geometry: Geometry, resolution: int, normalize: bool) -> pv_ops.VoxelGrid:
    return pv_ops.voxel_grid(geometry.build(_unit_cube, normalize), resolution, geometry.batch, check=False)
