from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from pv_ops._jit import jit
from pv_ops.conv._products import product, weight_product
from pv_ops.gather._numba import weighted_scatter


@jit
def _transpose(table: np.ndarray, rows: int) -> np.ndarray:
    """The table that leads from outputs back to inputs."""
    back = np.full((rows, table.shape[1]), -1, np.int32)
    for m in range(len(table)):
        for k in range(table.shape[1]):
            if table[m, k] >= 0:
                back[table[m, k], k] = m
    return back


class _Product(Function):
    """weight is (K, Cin, Cout); for a linear layer K is 1 and the table has no columns."""

    @staticmethod
    def forward(
        ctx: Any,
        table: Tensor,
        group: Tensor | None,
        slope: float,
        weight: Tensor,
        bias: Tensor,
        *feats: Tensor,
    ) -> Tensor:
        out = product(list(feats), table, weight.flatten(0, 1), bias, group, slope)
        ctx.save_for_backward(table, group, weight, None if slope == 1 else out, *feats)
        ctx.slope, ctx.groups = slope, len(bias)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        table, group, weight, out, *feats = ctx.saved_tensors
        wants_weight, wants_bias, *wants_feats = ctx.needs_input_grad[3:]
        grad = grad.contiguous() if out is None else grad.where(out > 0, grad * ctx.slope)

        def for_bias() -> Tensor:
            if group is None:
                return grad.sum(0, keepdim=True)
            return weighted_scatter(grad, group[:, None], grad.new_ones(len(grad), 1), ctx.groups)

        def for_feat(feat: Tensor, taps: Tensor) -> Tensor:
            back = torch.from_numpy(_transpose(table.contiguous().numpy(), len(feat)))
            return product([grad], back, taps.mT.flatten(0, 1), grad.new_zeros(1, feat.shape[1]), None, 1.0)

        parts = weight.split([feat.shape[1] for feat in feats], 1)
        return (
            *(None, None, None),
            weight_product(feats, table, grad).reshape(weight.shape) if wants_weight else None,
            for_bias() if wants_bias else None,
            *(for_feat(f, w) if wanted else None for f, w, wanted in zip(feats, parts, wants_feats, strict=True)),
        )


def table_conv(feat: Tensor, weight: Tensor, table: Tensor, bias: Tensor, group: Tensor | None, slope: float) -> Tensor:
    return _Product.apply(table, group, slope, weight, bias, feat)


def linear(feats: list[Tensor], weight: Tensor, bias: Tensor, group: Tensor | None, slope: float) -> Tensor:
    identity = torch.empty(len(feats[0]), 0, dtype=torch.int32)
    return _Product.apply(identity, group, slope, weight[None], bias, *feats)
