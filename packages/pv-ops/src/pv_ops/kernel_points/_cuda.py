"""The forward pass stores only the gate's factors. Gradients take the kernel point sums a block of rows at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pv_ops._blocks import budget, join
from pv_ops._gpu.kernel import Kernel
from pv_ops.kernel_points.reference import gate_layers, users

__all__ = ["kernel_depthwise", "kernel_depthwise_backward", "kernel_sum", "kernel_sum_backward", "users"]

_sums, _depthwise = (Kernel(__file__, name, packed=True) for name in ("sums", "depthwise"))


class Lists(NamedTuple):
    """As in kernels.cu."""

    centres: Tensor
    pos: Tensor
    known: int
    rows: Tensor
    starts: Tensor
    points: Tensor
    size: int
    extent: float

    @classmethod
    def of(
        cls, centres: Tensor, pos: Tensor, rows: Tensor, starts: Tensor | None, points: Tensor, extent: float
    ) -> "Lists":
        """Without starts, rows is a table."""
        starts = torch.arange(len(rows) + 1, device=rows.device) * rows.shape[1] if starts is None else starts
        return cls(centres, pos, len(pos), rows, starts, points, len(points), extent)

    def sums(self, feat: Tensor, factor: Tensor | None = None) -> Tensor:
        out = feat.new_empty(len(self.centres), self.size, feat.shape[1])
        _sums(len(out) * self.size, feat.shape[1], feat, *self, *self._scaled(factor), out)
        return out

    def blocks(self, feat: Tensor, factor: Tensor | None, own: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The sums in float32, each with its rows of own."""
        feat, step = feat.float(), budget(feat) // max(self.size * feat.shape[1], 1) + 1
        for start in range(0, max(len(own), 1), step):
            part = self._replace(centres=self.centres[start : start + step], starts=self.starts[start:])
            yield part.sums(feat, factor), own[start : start + step, None]

    def depthwise(
        self, feat: Tensor, step: int, factor: Tensor | None, weight: Tensor, bias: Tensor, slope: float
    ) -> Tensor:
        out = feat.new_empty(len(self.centres), len(bias))
        _depthwise(*out.shape, feat, step, *self, *self._scaled(factor), weight, bias, slope, out)
        return out

    def _scaled(self, factor: Tensor | None) -> tuple[Tensor, int]:
        return (self.points, 0) if factor is None else (factor, 1)


def kernel_sum(
    feat: Tensor, pos: Tensor, query: Tensor, index: Tensor, points: Tensor, extent: float, *_: Any
) -> Tensor:
    return Lists.of(query, pos, index, None, points, extent).sums(feat)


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
    *_: Any,
) -> tuple[Tensor, Tensor]:
    lists, density, factor = Lists.of(query, pos, index, None, points, extent), weight.new_empty(0, len(points)), None
    if gate is not None:
        density = lists.sums(pos.new_ones(len(pos), 1))[:, :, 0] / max(index.shape[1], 1)
        factor = (1 + gate_layers(density, gate)[1].float()) / 2
    return lists.depthwise(feat, 1, factor, weight, bias, slope), density


def kernel_sum_backward(
    grad: Tensor, pos: Tensor, query: Tensor, points: Tensor, extent: float, users: Tensor, starts: Tensor
) -> Tensor:
    lists, ones = Lists.of(pos, query, users, starts, -points, extent), pos.new_ones(grad.shape[1:])
    return lists.depthwise(grad, len(points), None, ones, pos.new_zeros(grad.shape[2]), 1.0)


def kernel_depthwise_backward(
    grad: Tensor,
    feat: Tensor,
    weight: Tensor,
    factor: Tensor | None,
    pos: Tensor,
    query: Tensor,
    index: Tensor,
    points: Tensor,
    extent: float,
    users: Tensor,
    starts: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    for_feat, for_weight, for_factor = [], torch.zeros_like(weight), weight.new_empty(0, len(points))
    for sums, own in Lists.of(pos, query, users, starts, -points, extent).blocks(grad, factor, feat):
        for_feat.append((sums * weight).sum(1))
        for_weight += (sums * own).sum(0)
    if factor is not None:
        blocks = Lists.of(query, pos, index, None, points, extent).blocks(feat, None, grad)
        for_factor = join([(sums * weight * own).sum(2) for sums, own in blocks])
    return join(for_feat).to(feat.dtype), for_weight, for_factor
