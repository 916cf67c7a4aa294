"""The registered operators and their gradients, shared by every backend but the reference."""

from typing import Any

import torch
from torch import Tensor
from torch.library import register_autograd

from pv_ops._dispatch import first_order_only, kernel
from pv_ops.kernel_points.reference import gate_layers


@kernel
def users(index: Tensor, rows: int, backend: str) -> tuple[Tensor, Tensor]:
    """The queries that name each point, point by point and ascending; and where each point's start."""
    return index.new_empty(index.numel()), index.new_empty(rows + 1, dtype=torch.int64)


@kernel
def kernel_sum(
    feat: Tensor,
    pos: Tensor,
    query: Tensor,
    index: Tensor,
    points: Tensor,
    extent: float,
    users: Tensor | None,
    starts: Tensor | None,
    backend: str,
) -> Tensor:
    """users and starts are for the gradient."""
    return feat.new_empty(index.shape[0], points.shape[0], feat.shape[1])


@kernel
def kernel_sum_backward(
    grad: Tensor, pos: Tensor, query: Tensor, points: Tensor, extent: float, users: Tensor, starts: Tensor, backend: str
) -> Tensor:
    return grad.new_empty(pos.shape[0], grad.shape[2])


@kernel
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
    users: Tensor | None,
    starts: Tensor | None,
    backend: str,
) -> tuple[Tensor, Tensor]:
    """The result, and the gate's input (M, K), which has no rows if there is no gate."""
    density = weight.new_empty(0 if gate is None else index.shape[0], points.shape[0])
    return feat.new_empty(index.shape[0], feat.shape[1]), density


@kernel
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
    backend: str,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients for feat, weight and the gate's factor (M, K). Without a factor the last has no rows."""
    for_factor = weight.new_empty(0 if factor is None else index.shape[0], points.shape[0])
    return feat.new_empty(feat.shape), weight.new_empty(weight.shape), for_factor


def _save_sum(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, pos, query, _, points, ctx.extent, users, starts, ctx.backend = inputs
    ctx.save_for_backward(pos, query, points, users, starts)


def _sum_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    pos, query, points, users, starts = ctx.saved_tensors
    return kernel_sum_backward(grad, pos, query, points, ctx.extent, users, starts, ctx.backend), *[None] * 8


def _save_depthwise(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    feat, weight, bias, gate, ctx.slope, *where, ctx.extent, users, starts, ctx.backend = inputs
    ctx.wants_bias = bias.requires_grad
    ctx.save_for_backward(None if ctx.slope == 1 else output[0], output[1], feat, weight, gate, *where, users, starts)
    ctx.mark_non_differentiable(output[1])


def _depthwise_backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    out, density, feat, weight, gate, pos, query, index, points, users, starts = ctx.saved_tensors
    grad = grad.contiguous() if out is None else torch.ops.aten.leaky_relu_backward(grad, out, ctx.slope, True)
    factor = for_gate = None
    if gate is not None:
        hidden, opening = gate_layers(density, gate)
        factor = (1 + opening) / 2
    for_feat, for_weight, for_factor = kernel_depthwise_backward(
        grad, feat, weight, factor, pos, query, index, points, ctx.extent, users, starts, ctx.backend
    )
    if gate is not None:
        second = for_factor * opening * (1 - opening) / 2
        first = second @ gate[1, :-1].T * (hidden > 0)
        layers = (density, first), (hidden, second)
        for_gate = torch.stack([torch.cat([before.T @ after, after.sum(0, True)]) for before, after in layers])
    return for_feat, for_weight, grad.sum(0, dtype=weight.dtype) if ctx.wants_bias else None, for_gate, *[None] * 9


register_autograd("pv_ops::kernel_sum", _sum_backward, setup_context=_save_sum)
register_autograd("pv_ops::kernel_depthwise", _depthwise_backward, setup_context=_save_depthwise)
first_order_only("kernel_sum_backward")
first_order_only("kernel_depthwise_backward")
