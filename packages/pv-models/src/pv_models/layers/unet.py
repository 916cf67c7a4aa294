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


class Stage(NamedTuple):
    """The tables between one grid and the next, which has half its side, rounded up."""

    children: Tensor  # (V' * 8,) the encoder's rows under each coarse voxel
    coarse: Tensor  # (V', 27) convolves the whole coarse grid
    skip: Tensor  # (V,) the encoder's rows at the voxels that the decoder reads
    parent: Tensor  # (V,) those voxels as children of the coarse rows: row * 8 + corner
    fine: tuple[Tensor, Tensor]  # the decoder's two convolutions


class Plan(NamedTuple):
    stem: list[Level]
    stages: list[Stage]
    reads: Tensor  # (N,) each point's row of the last convolution


class GridConv(Affine):
    """3 x 3 x 3 convolution, batch norm and ReLU, onto the voxels of a table."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__((27, in_channels, out_channels), slope=0.0, eps=1e-5)

    def forward(self, feat: Tensor, table: Tensor) -> Tensor:
        weight, bias, slope = self.operands()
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
        self.in_channels, self.out_channels = in_channels, widths[0][1]
        self.resolution, self.normalize = resolution, normalize
        self.stem = nn.ModuleList(_stem_conv(*sizes) for sizes in pairwise((in_channels, *widths[0])))
        self.down, self.up, self.decoder = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for (_, fine), (middle, coarse) in pairwise(widths):
            self.down.append(nn.ModuleList([GridConv(fine, middle), GridConv(middle, coarse)]))
            self.up.append(UpConv(coarse))
            self.decoder.append(nn.ModuleList([GridConv(fine + coarse, fine), GridConv(fine, fine)]))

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
                feat = conv(feat, stage.coarse)
        for stage, up, convs in reversed(list(zip(plan.stages, self.up, self.decoder, strict=True))):
            feat = torch.cat([skips.pop(), take(up(feat), stage.parent)], 1)
            for conv, table in zip(convs.children(), stage.fine, strict=True):
                feat = conv(feat, table)
        return take(feat, plan.reads)

    def extra_repr(self) -> str:
        return f"resolution={self.resolution}, normalize={self.normalize}"


def _stem_conv(in_channels: int, out_channels: int) -> VoxelConv:
    conv = VoxelConv(in_channels, out_channels, 3)
    conv.norm, conv.slope = RowNorm(out_channels), 0.0
    return conv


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
    table = pv_ops.kernel_map(wanted, wanted) if whole else None
    for level in range(1, depth + 1):
        if table is None:
            middle, read = cover(wanted.keys, side, 1), cover(wanted.keys, side, 2)
            fine = pv_ops.kernel_map(read, middle), pv_ops.kernel_map(middle, wanted)
        else:
            read, fine = wanted, (table, table)
        half = (side + 1) // 2
        coarse, keys = every(half), read.keys
        cloud, x, y, z = keys // side**3, keys // side**2 % side, keys // side % side, keys % side
        parents = ((cloud * half + x // 2) * half + y // 2) * half + z // 2
        wanted = coarse if whole or level == depth else cover(parents, half)
        parent = wanted.find(parents) * 8 + x % 2 * 4 + y % 2 * 2 + z % 2
        stage = Stage(_children(rows), pv_ops.kernel_map(coarse, coarse), rows.flatten()[keys], parent, fine)
        plan.stages.append(stage)
        rows, side, table = coarse.rows, half, stage.coarse if whole else None
    return plan


def _children(rows: Tensor) -> Tensor:
    """rows (B, R, R, R), flat and in blocks of 2 x 2 x 2. An odd side repeats its last voxel."""
    for axis in (1, 2, 3) if rows.shape[1] % 2 else ():
        rows = torch.cat([rows, rows.narrow(axis, -1, 1)], axis)
    half = rows.shape[1] // 2
    return rows.reshape(len(rows), *(half, 2) * 3).permute(0, 1, 3, 5, 2, 4, 6).flatten()
