"""A dense grid, stored exactly as a few rows and a background.

After l convolutions of reach r, only the voxels within l * r steps of a point differ from what an empty
cloud would give. That background varies only near the faces, where zero padding is felt, so one small grid
holds all its values: 3 x 3 x 3 for two layers of 3 x 3 x 3. Each voxel has a kind, its place in that grid.
"""

from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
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
    reads: tuple[Tensor, Tensor] | None  # on the last level, the rows that each point reads, and their weights
    padded: bool  # whether the last of the V rows may be no voxels

    @cached_property
    def kind(self) -> Tensor:
        """(V + G,) int32."""
        table, keys = self.background.kind, self.voxels.keys
        kinds = torch.arange(len(self.background.sizes), dtype=torch.int32, device=keys.device)
        return torch.cat([table.index_select(0, keys % len(table)), kinds])

    def split(self, feat: Tensor, uniform: bool) -> tuple[Tensor, Tensor]:
        """How each voxel differs from the background (V, C), and the background (G, C), whose rows may be `uniform`."""
        own, background = feat.split([len(self.voxels), len(self.background.sizes)])
        return own - (background[0] if uniform else background.index_select(0, self.kind[: len(own)])), background

    def mean(self, feat: Tensor) -> Tensor:
        """(B, C): the mean over every voxel of each cloud's dense grid."""
        offsets, rest = self._by_cloud
        wide = feat.to(torch.promote_types(feat.dtype, torch.float32))  # half precision cannot count this far
        total = pv_ops.segment_sum(wide, offsets, check=False) / len(self.background.kind)
        shares = rest.to(wide.dtype) / len(self.background.kind)
        return total.addmm(shares, wide[len(self.voxels) :]).to(feat.dtype)

    @cached_property
    def count(self) -> Tensor:
        """(V + G,): how many voxels of the dense batch each row stands for."""
        return F.pad(self._by_cloud[1].sum(0), (len(self.voxels), 0), value=1)

    @cached_property
    def _by_cloud(self) -> tuple[Tensor, Tensor]:
        """Where each cloud's rows start (B + 1,), and how many voxels of each kind it has besides them (B, G)."""
        sizes, clouds, keys = self.background.sizes, len(self.voxels.rows), self.voxels.keys
        starts = torch.arange(clouds + 1, dtype=torch.int32, device=keys.device)
        offsets = torch.searchsorted(keys, starts * len(self.background.kind), out_int32=True)
        if self.padded:  # bincount would read from the device
            kinds = self.background.kind[:, None] == torch.arange(len(sizes), device=keys.device)
            return offsets, (self.voxels.rows.flatten(1) < 0).double() @ kinds.double()
        pairs = starts[:-1].repeat_interleave(offsets.diff(), output_size=len(keys)) * len(sizes)
        pairs += self.kind[: len(keys)]
        return offsets, sizes - pairs.bincount(minlength=clouds * len(sizes)).view(clouds, -1)


def build_levels(
    geometry: Geometry, resolution: int, normalize: bool, kernel_size: int, depth: int, mode: str, whole: bool
) -> list[Level]:
    """The levels of `depth` convolutions. Unless `whole`, the last covers only the voxels that points read."""
    grid = geometry.voxel_grid(resolution, normalize)
    source, clouds, reach = grid.occupied, len(grid.occupied.rows), kernel_size // 2
    background = _background(resolution, kernel_size, depth, source.keys.device)
    stencil, weights = grid.stencil(mode)
    cover = partial(pv_ops.cover, clouds=clouds, resolution=resolution, padded=geometry.padded, check=False)
    levels = []
    for layer in range(1, depth + 1):
        # Points read at most one step from their own voxel, which a kernel of size 1 would not reach.
        target = cover(stencil) if layer == depth and not (whole and reach) else cover(source.keys, reach=reach)
        keys = F.pad(target.keys, (0, len(background.sizes)), value=target.rows.numel())
        table = pv_ops.kernel_map(source, pv_ops.Voxels(keys, target.rows), kernel_size)
        reads = (target.find(stencil), weights) if layer == depth else None
        levels.append(Level(target, background, table, reads, geometry.padded))
        source = target
    return levels


@cache  # for good, since CUDA graphs keep its addresses
@torch.inference_mode(False)  # training may reuse what inference built
def _background(resolution: int, kernel_size: int, depth: int, device: torch.device) -> Background:
    rim = (depth - 1) * (kernel_size // 2)
    side = min(resolution, 2 * rim + 1)
    cell = torch.arange(resolution, dtype=torch.int32, device=device)
    axis = torch.maximum(cell.clamp_max(rim), cell - (resolution - side))
    kind = ((axis[:, None, None] * side + axis[:, None]) * side + axis).flatten()
    small = pv_ops.cover(torch.arange(side**3, device=device), 1, side)
    return Background(kind, kind.bincount(), pv_ops.kernel_map(small, small, kernel_size))
