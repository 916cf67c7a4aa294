"""Kernel point sums in plain PyTorch, a block of queries at a time."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from pv_ops._blocks import activate, join, recomputed, spare_rows, split, summable, take


def kernel_sum(feat: Tensor, pos: Tensor, query: Tensor, index: Tensor, points: Tensor, extent: float) -> Tensor:
    return _in_blocks(lambda influence, near: influence.mT @ near, feat, pos, query, index, points, extent)


def kernel_depthwise(
    feat: Tensor,
    weight: Tensor,
    bias: Tensor,
    gate: Tensor | None,
    slope: float,
    pos: Tensor,
    query: Tensor,
    index: Tensor,
    points: Tensor,
    extent: float,
) -> Tensor:
    def combine(influence: Tensor, near: Tensor, weight: Tensor, bias: Tensor, gate: Tensor | None) -> Tensor:
        if gate is not None:
            density = influence.sum(1) / max(index.shape[1], 1)
            influence = influence * (1 + gate_layers(density, gate.to(density))[1][:, None]) / 2
        return activate((influence.mT @ near * weight).sum(1) + bias, slope)

    return _in_blocks(combine, feat, pos, query, index, points, extent, weight, bias, gate)


def gate_layers(density: Tensor, gate: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs (M, K) of the gate's two layers."""
    hidden = (density @ gate[0, :-1] + gate[0, -1]).relu()
    return hidden, (hidden @ gate[1, :-1] + gate[1, -1]).sigmoid()


def users(index: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    named, entries = index.flatten().sort(stable=True)
    starts = torch.searchsorted(named, torch.arange(rows + 1, dtype=named.dtype, device=named.device))
    return (entries // max(index.shape[1], 1)).int(), starts


def _in_blocks(
    combine: Callable[..., Tensor],
    feat: Tensor,
    pos: Tensor,
    query: Tensor,
    index: Tensor,
    points: Tensor,
    extent: float,
    *weights: Tensor | None,
) -> Tensor:
    """combine(influence (M, H, K), the neighbours' features (M, H, C), *weights)."""
    spare, count = spare_rows(index, feat.shape[0])
    pos, padded = F.pad(pos, (0, 0, 0, count)), F.pad(summable(feat), (0, 0, 0, count))

    def block(padded: Tensor, query: Tensor, index: Tensor, spare: Tensor, *weights: Tensor | None) -> Tensor:
        offsets = take(pos, index, spare) - query[:, None]
        distance = (offsets[:, :, None] - points).square().sum(3).sqrt()
        influence = (1 - distance / extent).clamp_min(0).where(index[:, :, None] >= 0, 0)
        return combine(influence.to(padded.dtype), take(padded, index, spare), *weights).to(feat.dtype)

    blocks = split(index.numel() * max(feat.shape[1], 3 * points.shape[0]), query, index, spare)
    return join([recomputed(block, padded, *part, *weights) for part in blocks])
