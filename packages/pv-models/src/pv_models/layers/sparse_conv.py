"""Convolution on occupied voxels only (Graham, Engelcke and van der Maaten, 2018), and U-Net stages made of it."""

import torch
from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import Affine, Dense, cast_like
from pv_models.layers.voxel_levels import VoxelLevel

MAX_DEPTH = 16  # layers are built before a file's weights are compared with them


class SparseConv(Affine):
    """Convolution without a bias, batch norm and leaky ReLU. Its table makes it submanifold, strided or transposed.

    Args:
        kernel_size: 3 for a level's `same`, 2 for its `down` and `up`.
        slope: of the activation below zero, from 0 (ReLU) to 1 (none).

    Example:
        >>> table = pv_ops.submanifold_map(torch.tensor([[0, 0, 0], [0, 1, 1]]))
        >>> SparseConv(4, 16)(torch.rand(2, 4), table).shape
        torch.Size([2, 16])
    """

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 3, *, slope: float = 0.0) -> None:
        if min(in_channels, out_channels, kernel_size) < 1:
            raise ValueError("channels and kernel_size must be positive")
        super().__init__((kernel_size**3, in_channels, out_channels), slope, eps=1e-5, bias=False)

    def forward(self, feat: Tensor, table: Tensor, *, check: bool = True) -> Tensor:
        """(M, Cout) from feat (V, Cin). table (M, kernel_size^3) and check are as in `pv_ops.table_conv`."""
        weight, bias, slope = self.operands()
        feat = cast_like(feat, weight)
        return self.finish(
            pv_ops.table_conv(feat, weight, table, bias, slope=slope, precision=self.precision, check=check)
        )


class SparseResidual(nn.Module):
    """Two submanifold convolutions, plus the input, then ReLU. A linear map with batch norm fits the input's width."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.first = SparseConv(in_channels, out_channels)
        self.second = SparseConv(out_channels, out_channels, slope=1.0)
        self.shortcut = None if in_channels == out_channels else Dense(in_channels, out_channels, bias=False, slope=1.0)

    def forward(self, feat: Tensor, level: VoxelLevel) -> Tensor:
        """(V, Cout) from feat (V, Cin)."""
        pv_ops.check_features("feat", feat, len(level.coords), None)
        out = self.second(self.first(feat, level.same, check=False), level.same, check=False)
        shortcut = feat if self.shortcut is None else self.shortcut(feat)
        return (out + shortcut if out.requires_grad else out.add_(shortcut)).relu_()


class SparseDown(nn.Module):
    """A convolution of stride 2 that keeps the width, then `depth` residual blocks."""

    def __init__(self, in_channels: int, out_channels: int, depth: int = 2) -> None:
        super().__init__()
        self.conv = SparseConv(in_channels, in_channels, 2)
        self.blocks = _blocks(in_channels, out_channels, depth)

    def forward(self, feat: Tensor, level: VoxelLevel) -> Tensor:
        """Features on `level.coarser`, from feat on the level."""
        pv_ops.check_features("feat", feat, len(level.coords), None)
        feat = self.conv(feat, level.down, check=False)
        for block in self.blocks:
            feat = block(feat, level.coarser)
        return feat


class SparseUp(nn.Module):
    """A transposed convolution of stride 2, joined by the skip features, then `depth` residual blocks."""

    def __init__(self, in_channels: int, skip_channels: int, out_channels: int, depth: int = 2) -> None:
        super().__init__()
        self.conv = SparseConv(in_channels, out_channels, 2)
        self.blocks = _blocks(out_channels + skip_channels, out_channels, depth)

    def forward(self, feat: Tensor, skip: Tensor, level: VoxelLevel) -> Tensor:
        """Features on the level, from feat on `level.coarser` and skip on the level."""
        pv_ops.check_features("feat", feat, len(level.down), None)
        pv_ops.check_features("skip", skip, len(level.coords), None)
        feat = torch.cat([self.conv(feat, level.up, check=False), skip], 1)
        for block in self.blocks:
            feat = block(feat, level)
        return feat


def _blocks(in_channels: int, out_channels: int, depth: int) -> nn.ModuleList:
    if not 1 <= depth <= MAX_DEPTH:
        raise ValueError(f"depth must be from 1 to {MAX_DEPTH}, not {depth:,}")
    return nn.ModuleList(SparseResidual(out_channels if block else in_channels, out_channels) for block in range(depth))
