"""Point-voxel convolution (Liu, Tang, Lin and Han, 2019), computed only where the grid is not background."""

from functools import partial
from typing import Literal, cast

from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import Affine, Dense, cast_like
from pv_models.layers.geometry import Geometry
from pv_models.layers.sparse_grid import Level, build_levels

Devoxelize = Literal["trilinear", "nearest"]


class VoxelConv(Affine):
    """Conv3d with zero padding, batch norm and leaky ReLU, on a grid stored as rows and a background."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__((kernel_size**3, in_channels, out_channels), slope=0.1, eps=1e-4)

    def forward(self, difference: Tensor, background: Tensor | None, level: Level) -> Tensor:
        """A background of None is zero, as in the grid that points have filled."""
        weight, bias, slope = self.operands()
        convolve = partial(pv_ops.table_conv, weight=weight, precision=self.precision, check=False)
        if background is not None:
            # Convolution is linear, so the background's response serves as a bias for each kind of voxel.
            bias = convolve(background, table=level.background.table, bias=bias)
        kind = None if background is None else level.kind
        out = convolve(difference, table=level.table, bias=bias, group=kind, slope=slope)
        return self.finish(out, level.count if self.takes_statistics else None)


class PVConv(nn.Module):
    """A coarse voxel branch for the neighbourhood, plus a point branch for detail.

    Outputs, gradients and running statistics equal those of the published dense layer.

    Args:
        resolution: R; each cloud gets a grid of R^3 voxels.
        se: gate the voxel branch by squeeze-excitation.
        normalize: fit each cloud to its grid. If False the grid spans -1 to 1 around the cloud's mean,
            so voxels have one size in all clouds, and points beyond fall in the border voxels.
        depth: how many voxel convolutions.
        kernel_size: odd.
        devoxelize: how points read the grid.

    Example:
        >>> import torch
        >>> PVConv(4, 32, resolution=16)(torch.rand(100, 3), torch.rand(100, 4)).shape
        torch.Size([100, 32])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        resolution: int = 16,
        *,
        se: bool = False,
        normalize: bool = True,
        depth: int = 2,
        kernel_size: int = 3,
        devoxelize: Devoxelize = "trilinear",
    ) -> None:
        super().__init__()
        if min(in_channels, out_channels, resolution, depth, kernel_size) < 1 or kernel_size % 2 == 0:
            raise ValueError("channels, resolution and depth must be positive, and kernel_size odd")
        if devoxelize not in ("trilinear", "nearest"):
            raise ValueError(f"devoxelize must be 'trilinear' or 'nearest', not {devoxelize!r}")
        self.resolution, self.normalize = resolution, normalize
        self.kernel_size, self.devoxelize = kernel_size, devoxelize
        self.voxel = nn.ModuleList(
            VoxelConv(out_channels if layer else in_channels, out_channels, kernel_size) for layer in range(depth)
        )
        hidden = max(out_channels // 8, 1)
        self.gate = None
        if se:
            self.gate = nn.Sequential(
                nn.Linear(out_channels, hidden, bias=False),
                nn.ReLU(),
                nn.Linear(hidden, out_channels, bias=False),
                nn.Sigmoid(),
            )
        self.point = Dense(in_channels, out_channels)

    def forward(
        self, pos: Tensor, feat: Tensor, batch: Tensor | None = None, geometry: Geometry | None = None
    ) -> Tensor:
        """(N, Cout) from pos (N, 3), feat (N, Cin) and a sorted batch (N,). pos gets no gradient.

        A `Geometry` of pos and batch, if given, takes their place and shares its tables with other layers.
        """
        geometry = geometry or Geometry(pos, batch)
        return self.voxel_branch(feat, geometry).add_(self.point(feat))

    def voxel_branch(self, feat: Tensor, geometry: Geometry) -> Tensor:
        first = cast(VoxelConv, self.voxel[0])
        pv_ops.check_features("feat", feat, len(geometry.pos), first.weight.shape[1])
        grid = geometry.voxel_grid(self.resolution, self.normalize)
        whole = self.gate is not None or self.voxel[-1].takes_statistics
        layout = self.resolution, self.normalize, self.kernel_size, len(self.voxel), self.devoxelize, whole
        levels = geometry.build(build_levels, *layout)

        difference, background = pv_ops.voxelize(cast_like(feat, first.weight), grid), None
        for conv, level in zip(self.voxel, levels, strict=True):
            voxels = conv(difference, background, level)
            if level is not levels[-1]:
                difference, background = level.split(voxels, uniform=background is None)

        assert level.reads is not None
        out = pv_ops.weighted_gather(voxels, *level.reads, check=False)
        if self.gate is None:
            return out
        return out * self.gate(level.mean(voxels)).index_select(0, geometry.batch)

    def extra_repr(self) -> str:
        return f"resolution={self.resolution}, normalize={self.normalize}, devoxelize={self.devoxelize!r}"
