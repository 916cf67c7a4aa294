"""The registered operators and their gradients, shared by every backend with kernels of its own."""

from typing import Any

import torch
from torch import Tensor
from torch.library import register_autograd

from pv_ops._dispatch import first_order_only, kernel, register
from pv_ops.gather._ops import weighted_scatter
from pv_ops.sparse import transposed_map


@kernel
def product(
    feats: list[Tensor],
    table: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    group: Tensor | None,
    slope: float,
    rounded: bool,
    check: bool,
    backend: str,
) -> Tensor:
    """Table convolution with weight (K, Cin, Cout) or, without a table, a linear layer with weight (Cin, Cout).

    `check` is for the gradient, which then refuses a table that it cannot transpose.
    """
    return weight.new_empty((feats[0] if table is None else table).shape[0], weight.shape[-1])


@kernel
def weight_product(feats: list[Tensor], table: Tensor | None, grad: Tensor, backend: str) -> Tensor:
    """(K, Cin, Cout): the gradient of `product` for its weight."""
    return grad.new_empty(1 if table is None else table.shape[1], sum(f.shape[1] for f in feats), grad.shape[1])


def transposed_table(table: Tensor, rows: int, check: bool, backend: str) -> Tensor:
    return table.new_empty(rows, table.shape[1])


_transposed = register(
    transposed_table, lambda table, rows, check, backend: transposed_map(table, rows, check=check, backend=backend)
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    feats, table, weight, bias, group, ctx.slope, _, ctx.check, ctx.backend = inputs
    ctx.groups, ctx.wanted = bias.shape[0], [tensor.requires_grad for tensor in (weight, bias, *feats)]
    ctx.save_for_backward(table, group, weight, None if ctx.slope == 1 else output, *feats)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    table, group, weight, out, *feats = ctx.saved_tensors
    wants_weight, wants_bias, *wants_feats = ctx.wanted
    grad = grad.contiguous() if out is None else torch.ops.aten.leaky_relu_backward(grad, out, ctx.slope, True)

    def for_bias() -> Tensor:
        if group is None:
            return grad.sum(0)
        ones = grad.new_ones(grad.shape[0], 1, dtype=torch.float32)
        return weighted_scatter(grad, group[:, None], ones, ctx.groups, ctx.backend)

    def for_feat(taps: Tensor) -> Tensor:
        back = None if table is None else _transposed(table, rows, ctx.check, ctx.backend)
        return product([grad], back, taps.mT, grad.new_zeros(taps.shape[-2]), None, 1.0, False, False, ctx.backend)

    for_weight = weight_product(feats, table, grad, ctx.backend).view(weight.shape) if wants_weight else None
    rows, parts = feats[0].shape[0], weight.split([feat.shape[1] for feat in feats], -2)
    # Memory peaks here, so the inputs go before their gradients come. `retain_graph` still keeps them.
    del feats, out
    ctx.maybe_clear_saved_tensors()
    for_feats = [for_feat(taps) if wanted else None for taps, wanted in zip(parts, wants_feats, strict=True)]
    return for_feats, None, for_weight, for_bias() if wants_bias else None, None, None, None, None, None


register_autograd("pv_ops::product", _backward, setup_context=_save)
first_order_only("weight_product")
