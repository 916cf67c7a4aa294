"""The registered operators and their gradients, shared by every backend but the reference."""

from typing import Any

import torch
from torch import Tensor
from torch.library import register_autograd

from pv_ops._dispatch import kernel
from pv_ops.segment.reference import pick


@kernel
def segment_sum(feat: Tensor, offsets: Tensor, mean: bool, backend: str) -> Tensor:
    return feat.new_empty(offsets.shape[0] - 1, feat.shape[1])


@kernel
def segment_spread(feat: Tensor, offsets: Tensor, rows: int, mean: bool, backend: str) -> Tensor:
    """The transpose of `segment_sum`: each segment's value on all its rows, and 0 outside the segments."""
    return feat.new_empty(rows, feat.shape[1])


@kernel
def segment_max(feat: Tensor, offsets: Tensor, backend: str) -> Tensor:
    """For when no gradient is needed."""
    return feat.new_empty(offsets.shape[0] - 1, feat.shape[1])


@kernel
def segment_argmax(feat: Tensor, offsets: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    """The maxima, and the first row that holds each, or -1 for an empty segment."""
    out = feat.new_empty(offsets.shape[0] - 1, feat.shape[1])
    return out, torch.empty_like(out, dtype=torch.int32)


@kernel
def segment_place(feat: Tensor, index: Tensor, rows: int, backend: str) -> Tensor:
    """The transpose of `pick`: out[index[b, c], c] = feat[b, c], and 0 elsewhere."""
    return feat.new_empty(rows, feat.shape[1])


def _save_offsets(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    feat, offsets, *_, ctx.mean, ctx.backend = inputs
    ctx.rows = feat.shape[0]
    ctx.save_for_backward(offsets)


def _sum_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (offsets,) = ctx.saved_tensors
    return segment_spread(grad, offsets, ctx.rows, ctx.mean, ctx.backend), None, None, None


def _spread_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (offsets,) = ctx.saved_tensors
    return segment_sum(grad, offsets, ctx.mean, ctx.backend), None, None, None, None


def _save_argmax(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    feat, _, ctx.backend = inputs
    ctx.rows = feat.shape[0]
    ctx.save_for_backward(output[1])


def _argmax_backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    (index,) = ctx.saved_tensors
    return segment_place(grad, index, ctx.rows, ctx.backend), None, None


def _save_index(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])


def _place_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return pick(grad, *ctx.saved_tensors), None, None, None


register_autograd("pv_ops::segment_sum", _sum_backward, setup_context=_save_offsets)
register_autograd("pv_ops::segment_spread", _spread_backward, setup_context=_save_offsets)
register_autograd("pv_ops::segment_argmax", _argmax_backward, setup_context=_save_argmax)
register_autograd("pv_ops::segment_place", _place_backward, setup_context=_save_index)
