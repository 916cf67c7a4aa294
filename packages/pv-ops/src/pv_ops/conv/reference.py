"""Table convolution and linear in plain PyTorch.

Each block of output rows is one matrix product, which sums half precision in float32. What is gathered or joined
for it is made again in the backward pass, not kept.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from pv_ops._blocks import SHARERS, activate, join, learns, recomputed, spare_rows, split, summable, take


def table_conv(feat: Tensor, weight: Tensor, table: Tensor, bias: Tensor, group: Tensor | None, slope: float) -> Tensor:
    spare, count = spare_rows(table, feat.shape[0])
    padded = F.pad(_shared(feat), (0, 0, 0, count))
    out = _product(lambda *args: take(*args).flatten(1), [padded], [table, spare], weight.flatten(0, 1), bias, group)
    return activate(out, slope)


def linear(feats: list[Tensor], weight: Tensor, bias: Tensor, group: Tensor | None, slope: float) -> Tensor:
    if len(feats) == 1:
        return activate(_affine(feats[0], weight, bias, group, weight.dtype), slope)
    return activate(_product(lambda *parts: torch.cat(parts, 1), [], feats, weight, bias, group), slope)


def rounded(operand: Tensor) -> Tensor:
    """The nearest bfloat16 values, in the operand's own dtype. Gradients pass unchanged."""
    return operand + (operand.bfloat16().to(operand.dtype) - operand).detach()


def _product(
    build: Callable[..., Tensor],
    whole: list[Tensor],
    by_row: list[Tensor],
    weight: Tensor,
    bias: Tensor,
    group: Tensor | None,
) -> Tensor:
    """build(*whole, *by_row) @ weight + bias, a block of rows at a time."""

    def block(matrix: Tensor, shift: Tensor, kinds: Tensor | None, *args: Tensor) -> Tensor:
        return _affine(build(*args), matrix, shift, kinds, dtype)

    dtype, values = weight.dtype, by_row[0].shape[0] * weight.shape[0]
    weight, bias, blocks = _shared(weight), _shared(bias), split(values, *by_row)
    groups = [(None,)] * len(blocks) if group is None else split(values, group)
    return join([recomputed(block, weight, bias, *g, *whole, *rows) for g, rows in zip(groups, blocks, strict=True)])


def _affine(feat: Tensor, weight: Tensor, bias: Tensor, group: Tensor | None, dtype: torch.dtype) -> Tensor:
    if group is not None:
        if learns(bias):  # with copies to take turns, a GPU need not add a group's gradients one at a time
            copies = group.shape[0] // (SHARERS * bias.shape[0] + 1) + 1
            group = group + torch.arange(group.shape[0], device=group.device) % copies * bias.shape[0]
            bias = summable(bias).repeat(copies, 1)
        bias = bias.index_select(0, group)
    return torch.addmm(bias.to(dtype), feat.to(dtype), weight.to(dtype)).to(dtype)  # autocast may have narrowed it


def _shared(operand: Tensor) -> Tensor:
    """operand, in at least float32 if gradients from many rows or blocks will be summed into it."""
    return summable(operand) if learns(operand) else operand
