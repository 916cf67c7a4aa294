"""A dense grid, stored exactly as a few rows and a background.

After l convolutions of reach r, only the voxels within l * r steps of a point differ from what an empty
cloud would give. That background varies only near the faces, where zero padding is felt, so one small grid
holds all its values: 3 x 3 x 3 for two layers of 3 x 3 x 3. Each voxel has a kind, its place in that grid.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

import pv_ops
from pv_models.layers.geometry import Geometry


class Background(NamedTuple):
    kind: Tensor  # (R^3,) the kind of each voxel of a cloud
    sizes: Tensor  # (G,) how many voxels of a cloud are of each kind
    table: Tensor  # (G, K) convolves the small grid


@dataclass(frozen=True)
class Level:
    """Where one convolution is evaluated. Its features have V + G rows: the voxels, then the background."""

    voxels: pv_ops.Voxels
    background: Background
    table: Tensor  # (V + G, K) into the previous level's voxels; background rows read nothing
    kind: Tensor  # (V + G,) int32

    def split(self, feat: Tensor) -> tuple[Tensor, Tensor]:
        """How each voxel differs from the background (V, C), and the background (G, C)."""
        index, weight = self._minus_background
        return pv_ops.weighted_gather(feat, index, weight, check=False), feat[len(self.voxels) :]

    def mean(self, feat: Tensor) -> Tensor:
        """(B, C): the mean over every voxel of each cloud's dense grid."""
        difference, background = self.split(feat)
        clouds, volume = len(self.voxels.rows), len(self.background.kind)
        cloud = (self.voxels.keys // volume)[:, None]
        total = pv_ops.weighted_scatter(difference, cloud, feat.new_ones(cloud.shape), clouds, check=False)
        return (total + (self.background.sizes[:, None] * background).sum(0)) / volume

    @cached_property
    def count(self) -> Tensor:
        """(V + G,): how many voxels of the dense batch each row stands for."""
        sizes, kind = self.background.sizes, self.kind[: len(self.voxels)]
        rest = len(self.voxels.rows) * sizes - kind.bincount(minlength=len(sizes))
        return torch.cat([sizes.new_ones(len(kind)), rest])

    @cached_property
    def _minus_background(self) -> tuple[Tensor, Tensor]:
        rows, device = len(self.voxels), self.kind.device
        own = torch.arange(rows, dtype=torch.int32, device=device)
        signs = torch.tensor([1.0, -1.0], device=device).repeat(rows, 1)
        return torch.stack([own, rows + self.kind[:rows]], 1), signs


def build_levels(
    geometry: Geometry, resolution: int, normalize: bool, kernel_size: int, depth: int, mode: str, whole: bool
) -> list[Level]:
    """The levels of `depth` convolutions. Unless `whole`, the last covers only the voxels that points read."""
    grid = geometry.voxel_grid(resolution, normalize)
    source, clouds, reach = grid.occupied, len(grid.occupied.rows), kernel_size // 2
    background = _background(resolution, kernel_size, depth, source.keys.device)
    kinds = torch.arange(len(background.sizes), dtype=torch.int32, device=source.keys.device)
    levels = []
    for layer in range(1, depth + 1):
        # Points read at most one step from their own voxel, which a kernel of size 1 would not reach.
        if layer == depth and not (whole and reach):
            target = pv_ops.cover(grid.stencil(mode)[0], clouds, resolution, check=False)
        else:
            target = pv_ops.cover(source.keys, clouds, resolution, reach, check=False)
        table = pv_ops.kernel_map(source, target, kernel_size)
        table = torch.cat([table, torch.full_like(background.table, -1)])
        kind = background.kind.index_select(0, target.keys % resolution**3)
        levels.append(Level(target, background, table, torch.cat([kind, kinds])))
        source = target
    return levels


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # training may reuse what inference built
def _background(resolution: int, kernel_size: int, depth: int, device: torch.device) -> Background:
    rim = (depth - 1) * (kernel_size // 2)
    side = min(resolution, 2 * rim + 1)
    cell = torch.arange(resolution, dtype=torch.int32, device=device)
    axis = torch.maximum(cell.clamp_max(rim), cell - (resolution - side))
    kind = ((axis[:, None, None] * side + axis[:, None]) * side + axis).flatten()
    small = pv_ops.cover(torch.arange(side**3, device=device), 1, side)
    return Background(kind, kind.bincount(), pv_ops.kernel_map(small, small, kernel_size))
