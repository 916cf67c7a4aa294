"""The registered operators and their gradients, shared by every backend but the reference."""

from typing import Any

import torch
from torch import Tensor
from torch.library import register_autograd

from pv_ops._dispatch import kernel


@kernel
def weighted_gather(feat: Tensor, index: Tensor, weight: Tensor, backend: str) -> Tensor:
    return feat.new_empty(index.shape[0], feat.shape[1])


@kernel
def weighted_scatter(feat: Tensor, index: Tensor, weight: Tensor, rows: int, backend: str) -> Tensor:
    return feat.new_empty(rows, feat.shape[1])


@kernel
def gather_max(feat: Tensor, index: Tensor, with_slots: bool, backend: str) -> tuple[Tensor, Tensor]:
    """The maxima and, if asked for, the column of index that names each, as floats. It has no gradient."""
    out = feat.new_empty(index.shape[0], feat.shape[1])
    return out, out.new_empty(index.shape[0] * with_slots, feat.shape[1], dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    feat, index, weight, *_, ctx.backend = inputs
    ctx.rows = feat.shape[0]
    ctx.save_for_backward(index, weight)


def _gather_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    index, weight = ctx.saved_tensors
    return weighted_scatter(grad, index, weight, ctx.rows, ctx.backend), None, None, None


def _scatter_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    index, weight = ctx.saved_tensors
    return weighted_gather(grad, index, weight, ctx.backend), None, None, None, None


register_autograd("pv_ops::weighted_gather", _gather_backward, setup_context=_save)
register_autograd("pv_ops::weighted_scatter", _scatter_backward, setup_context=_save)
