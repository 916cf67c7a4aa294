"""Point-voxel convolution (Liu, Tang, Lin and Han, 2019), computed only where the grid is not background."""

from collections.abc import Callable
from functools import partial
from typing import Literal, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import Affine, Dense, cast_like
from pv_models.layers.geometry import Geometry
from pv_models.layers.sparse_grid import Level, build_levels

Devoxelize = Literal["trilinear", "nearest"]
MAX_DEPTH = 16  # layers are built before a file's weights are compared with them

# Where a CUDA graph takes cuDNN's dense convolution. Both are estimates, which `benchmarks.gpu` can check.
DENSE_RESOLUTION = 8  # up to here, surfaces fill most of the grid
DENSE_SHARE = 0.25  # without kernels, padding costs as much as voxels; this share of the grid costs as much as all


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
        return self.finish(out, level.count if self.takes_statistics else None, level.voxels.rows.numel())

    def dense(self, grid: Tensor) -> Tensor:
        """The same on a whole grid (B, C, R, R, R), for inference."""
        weight, bias, slope = self.operands()
        size, dtype = round(len(weight) ** (1 / 3)), torch.bfloat16 if self.precision == "bfloat16" else weight.dtype
        kernel = weight.unflatten(0, (size,) * 3).permute(4, 3, 0, 1, 2)
        kernel = kernel.to(dtype).contiguous(memory_format=torch.channels_last_3d)
        # F.conv3d would take TF32 by default, and may choose its algorithm by the clock.
        out = torch._convolution(
            grid.to(dtype),
            kernel,
            bias.to(dtype),
            stride=[1] * 3,
            padding=[size // 2] * 3,
            dilation=[1] * 3,
            transposed=False,
            output_padding=[0] * 3,
            groups=1,
            benchmark=False,
            deterministic=True,
            cudnn_enabled=torch.backends.cudnn.enabled,
            allow_tf32=torch.backends.cuda.matmul.fp32_precision == "tf32",
        )
        return F.leaky_relu_(cast_like(out, weight), slope)


class PVConv(nn.Module):
    """A coarse voxel branch for the neighbourhood, plus a point branch for detail.

    Outputs, gradients and running statistics equal those of the published dense layer.

    Args:
        resolution: R; each cloud gets a grid of R^3 voxels.
        se: gate the voxel branch by squeeze-excitation.
        normalize: fit each cloud to its grid. If False the grid spans -1 to 1 around the cloud's mean,
            so voxels have one size in all clouds, and points beyond fall in the border voxels.
        depth: how many voxel convolutions, at most 16.
        kernel_size: odd.
        devoxelize: how points read the grid.

    Example:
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
        if depth > MAX_DEPTH:
            raise ValueError(f"depth must be at most {MAX_DEPTH}, not {depth:,}")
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
        if geometry.padded and any(conv.takes_statistics for conv in self.voxel):
            raise ValueError("a Geometry with `clouds` is for inference; call eval() first")
        feat = cast_like(feat, first.weight)
        grid = geometry.voxel_grid(self.resolution, self.normalize)
        out, mean = self._dense(feat, grid) if self._is_dense(feat, geometry) else self._sparse(feat, grid, geometry)
        return out if self.gate is None else out * self.gate(mean()).index_select(0, geometry.batch)

    def _is_dense(self, feat: Tensor, geometry: Geometry) -> bool:
        """By sizes alone. Choosing by the clock would change the last bits from run to run."""
        if not geometry.padded:
            return False
        rows = len(feat) * (self.kernel_size**3 if len(self.voxel) > 1 or self.gate is not None else 8)
        crowded = rows >= DENSE_SHARE * geometry.clouds * self.resolution**3
        return self.resolution <= DENSE_RESOLUTION or (crowded and not pv_ops.has_kernels(feat))

    def _sparse(self, feat: Tensor, grid: pv_ops.VoxelGrid, geometry: Geometry) -> tuple[Tensor, Callable[[], Tensor]]:
        """What each point reads, and a function for each cloud's mean over its grid."""
        whole = self.gate is not None or self.voxel[-1].takes_statistics
        layout = self.resolution, self.normalize, self.kernel_size, len(self.voxel), self.devoxelize, whole
        levels = geometry.build(build_levels, *layout)

        difference, background = pv_ops.voxelize(feat, grid), None
        for conv, level in zip(self.voxel, levels, strict=True):
            voxels = conv(difference, background, level)
            if level is not levels[-1]:
                difference, background = level.split(voxels, uniform=background is None)

        assert level.reads is not None
        return pv_ops.weighted_gather(voxels, *level.reads, check=False), lambda: level.mean(voxels)

    def _dense(self, feat: Tensor, grid: pv_ops.VoxelGrid) -> tuple[Tensor, Callable[[], Tensor]]:
        cells = grid.occupied.rows
        voxels = pv_ops.weighted_scatter(feat, grid.nearest, grid.share, cells.numel(), check=False)
        voxels = voxels.unflatten(0, cells.shape).movedim(4, 1)  # still channels last in memory
        for conv in self.voxel:
            voxels = cast(VoxelConv, conv).dense(voxels)
        rows = voxels.movedim(1, 4).flatten(0, 3)
        return pv_ops.weighted_gather(rows, *grid.stencil(self.devoxelize), check=False), lambda: voxels.mean((2, 3, 4))

    def extra_repr(self) -> str:
        return f"resolution={self.resolution}, normalize={self.normalize}, devoxelize={self.devoxelize!r}"
