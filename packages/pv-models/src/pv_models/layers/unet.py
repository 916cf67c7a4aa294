"""The 3D U-Net (Çiçek, Abdulkadir, Lienkamp, Brox and Ronneberger, 2016), on a dense grid that points fill.

Two parts of the grid are left out, without changing any result. The first two convolutions skip the background,
as PVConv's do. And unless batch statistics need every voxel, the decoder computes only what points will read.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import Affine, RowNorm, cast_like
from pv_models.layers.geometry import Geometry
from pv_models.layers.neighbours import take
from pv_models.layers.pieces import piece_for, pool_in_pieces
from pv_models.layers.pvconv import VoxelConv
from pv_models.layers.sparse_grid import Level, build_levels
from pv_ops.profiling import reports

MAX_RESOLUTION = 256  # the grid is dense, and no weight grows with it
TABLE_CHANNELS = 64  # from here on, a CPU convolves even a whole grid faster through a table


class Stage(NamedTuple):
    """The tables between one grid and the next, which has half its side, rounded up."""

    children: Tensor  # (V' * 8,) the encoder's rows under each coarse voxel
    coarse: pv_ops.Voxels  # all V' of them
    skip: Tensor  # (V,) the encoder's rows at the voxels that the decoder reads
    parent: Tensor  # (V,) those voxels as children of the coarse rows: row * 8 + corner
    fine: list[pv_ops.Voxels]  # what the decoder reads, and where its two convolutions are computed


class Plan(NamedTuple):
    stem: list[Level]
    stages: list[Stage]
    reads: Tensor  # (N,) each point's row of the last convolution


class GridConv(VoxelConv):
    """3 x 3 x 3 convolution, batch norm and ReLU."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3)
        self.norm, self.slope = RowNorm(out_channels), 0.0


class SetConv(GridConv):
    """The same, from one set of voxels onto another, without a background."""

    def forward(self, feat: Tensor, source: pv_ops.Voxels, target: pv_ops.Voxels) -> Tensor:  # type: ignore[override]
        narrow = len(self.bias) < TABLE_CHANNELS and self.precision == "float32"
        if source is target and (narrow or not feat.is_cpu):  # the whole grid
            grid = feat.unflatten(0, target.rows.shape).movedim(4, 1)  # still channels last in memory
            return self.finish(self.dense(grid).movedim(1, 4).flatten(0, 3))
        weight, bias, slope = self.operands()
        table = pv_ops.kernel_map(source, target)
        out = pv_ops.table_conv(feat, weight, table, bias, slope=slope, precision=self.precision, check=False)
        return self.finish(out)


class UpConv(Affine):
    """Transposed 2 x 2 x 2 convolution of stride 2: eight rows for each row."""

    def __init__(self, channels: int) -> None:
        super().__init__((channels, 8, channels), slope=1.0, eps=None)

    def forward(self, feat: Tensor) -> Tensor:
        out = pv_ops.linear(feat, self.weight.flatten(1), self.bias.repeat(8), precision=self.precision)
        return out.view(-1, len(self.bias))


class VoxelUNet(nn.Module):
    """Average the points in each voxel, run a U-Net over the grid, and give each point its voxel's features.

    Outputs, gradients and running statistics equal those of the dense network.

    Args:
        widths: of the encoder's two convolutions at each of two or more levels. The decoder's take the second.
        resolution, normalize: as in `PVConv`. An odd side is pooled to the next whole number.

    Example:
        >>> VoxelUNet(4, [(4, 8), (8, 16)], resolution=9)(torch.rand(100, 3), torch.rand(100, 4)).shape
        torch.Size([100, 8])
    """

    def __init__(
        self, in_channels: int, widths: Sequence[tuple[int, int]], resolution: int = 96, *, normalize: bool = True
    ) -> None:
        super().__init__()
        if len(widths) < 2 or min(in_channels, resolution, *map(min, widths)) < 1:
            raise ValueError("a U-Net needs two levels or more; widths, in_channels and resolution must be positive")
        if resolution > MAX_RESOLUTION:
            raise ValueError(f"a U-Net's resolution must be at most {MAX_RESOLUTION}, not {resolution:,}")
        self.in_channels, self.out_channels = in_channels, widths[0][1]
        self.resolution, self.normalize = resolution, normalize
        self.stem = nn.ModuleList(GridConv(*sizes) for sizes in pairwise((in_channels, *widths[0])))
        self.down, self.up, self.decoder = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for (_, fine), (middle, coarse) in pairwise(widths):
            self.down.append(nn.ModuleList([SetConv(fine, middle), SetConv(middle, coarse)]))
            self.up.append(UpConv(coarse))
            self.decoder.append(nn.ModuleList([SetConv(fine + coarse, fine), SetConv(fine, fine)]))

    def forward(
        self, pos: Tensor, feat: Tensor, batch: Tensor | None = None, geometry: Geometry | None = None
    ) -> Tensor:
        """(N, widths[0][1]). pos gets no gradient."""
        geometry = geometry or Geometry(pos, batch)
        pv_ops.check_features("feat", feat, len(geometry.pos), self.in_channels)
        feat = cast_like(feat, self.get_parameter("stem.0.bias"))
        clouds = piece_for(self, feat, self.resolution**3 * self.out_channels)
        if clouds is None or geometry.clouds <= clouds:
            return self._run(feat, geometry)
        offsets = geometry.offsets.tolist()
        outputs = []
        for first in range(0, geometry.clouds, clouds):
            rows = slice(offsets[first], offsets[min(first + clouds, geometry.clouds)])
            outputs.append(self._run(feat[rows], Geometry(geometry.pos[rows], geometry.batch[rows] - first)))
        return torch.cat(outputs)

    def _run(self, feat: Tensor, geometry: Geometry) -> Tensor:
        whole = any(isinstance(layer, RowNorm) and layer.training for layer in self.decoder.modules())
        plan = geometry.build(_plan, self.resolution, self.normalize, len(self.down), whole)
        piece = piece_for(self, feat, 8 * self.out_channels)

        feat = pv_ops.voxelize(feat, geometry.voxel_grid(self.resolution, self.normalize))
        feat = self.stem[1](*plan.stem[0].split(self.stem[0](feat, None, plan.stem[0]), uniform=True), plan.stem[1])
        skips = []
        for stage, convs in zip(plan.stages, self.down, strict=True):
            skips.append(take(feat, stage.skip))
            feat = _pool(feat, stage.children, piece)
            for conv in convs.children():
                feat = conv(feat, stage.coarse, stage.coarse)
        for stage, up, convs in reversed(list(zip(plan.stages, self.up, self.decoder, strict=True))):
            feat = torch.cat([skips.pop(), take(up(feat), stage.parent)], 1)
            for conv, sets in zip(convs.children(), pairwise(stage.fine), strict=True):
                feat = conv(feat, *sets)
        return take(feat, plan.reads)

    def extra_repr(self) -> str:
        return f"resolution={self.resolution}, normalize={self.normalize}"


def _pool(feat: Tensor, children: Tensor, piece: int | None) -> Tensor:
    offsets = torch.arange(0, len(children) + 1, 8, device=feat.device)
    return pool_in_pieces(lambda rows: take(feat, children[rows]), offsets, len(children), piece)


@reports("irregular")
def _plan(geometry: Geometry, side: int, normalize: bool, depth: int, whole: bool) -> Plan:
    """Unless `whole`, each level of the decoder covers only the voxels that the finer one reads."""
    clouds, device, grid = geometry.clouds, geometry.pos.device, geometry.voxel_grid(side, normalize)

    def cover(keys: Tensor, side: int, reach: int = 0) -> pv_ops.Voxels:
        return pv_ops.cover(keys, clouds, side, reach, check=False)

    def every(side: int) -> pv_ops.Voxels:
        return cover(torch.arange(clouds * side**3, dtype=torch.int32, device=device), side)

    *_, last = stem = geometry.build(build_levels, side, normalize, 3, 2, "nearest", True)
    rows = last.voxels.rows.where(last.voxels.rows >= 0, len(last.voxels) + last.background.kind.view((side,) * 3))
    wanted = every(side) if whole else grid.occupied
    plan = Plan(stem, [], wanted.find(grid.nearest[:, 0]))
    for level in range(1, depth + 1):
        fine = [wanted] * 3 if whole else [cover(wanted.keys, side, 2), cover(wanted.keys, side, 1), wanted]
        half = (side + 1) // 2
        coarse, keys = every(half), fine[0].keys
        cloud, x, y, z = keys // side**3, keys // side**2 % side, keys // side % side, keys % side
        parents = ((cloud * half + x // 2) * half + y // 2) * half + z // 2
        wanted = coarse if whole or level == depth else cover(parents, half)
        parent = wanted.find(parents) * 8 + x % 2 * 4 + y % 2 * 2 + z % 2
        plan.stages.append(Stage(_children(rows), coarse, rows.flatten()[keys], parent, fine))
        rows, side = coarse.rows, half
    return plan


def _children(rows: Tensor) -> Tensor:
    """rows (B, R, R, R), flat and in blocks of 2 x 2 x 2. An odd side repeats its last voxel."""
    for axis in (1, 2, 3) if rows.shape[1] % 2 else ():
        rows = torch.cat([rows, rows.narrow(axis, -1, 1)], axis)
    half = rows.shape[1] // 2
    return rows.reshape(len(rows), *(half, 2) * 3).permute(0, 1, 3, 5, 2, 4, 6).flatten()
