"""The registered operator and its gradient, shared by every backend but the reference."""

from typing import Any

import torch
from torch import Tensor
from torch.library import register_autograd

from pv_ops._dispatch import first_order_only, kernel


@kernel
def batch_norm(
    feat: Tensor, weight: Tensor, bias: Tensor, mass: Tensor, eps: float, slope: float, backend: str
) -> tuple[Tensor, Tensor, Tensor]:
    mean = feat.new_empty(feat.shape[1], dtype=torch.float32)
    return feat.new_empty(feat.shape), mean, torch.empty_like(mean)


@kernel
def batch_norm_backward(
    grad: Tensor,
    feat: Tensor,
    weight: Tensor,
    bias: Tensor,
    mass: Tensor,
    mean: Tensor,
    var: Tensor,
    eps: float,
    slope: float,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor]:
    return feat.new_empty(feat.shape), weight.new_empty(weight.shape), bias.new_empty(bias.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.options = inputs[4:]
    ctx.save_for_backward(*inputs[:4], *output[1:])
    ctx.mark_non_differentiable(*output[1:])


def _backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    return *batch_norm_backward(grad, *ctx.saved_tensors, *ctx.options), None, None, None, None


register_autograd("pv_ops::batch_norm", _backward, setup_context=_save)
first_order_only("batch_norm_backward")
