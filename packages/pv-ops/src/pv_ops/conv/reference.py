"""Table convolution and linear in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor


def table_conv(feat: Tensor, weight: Tensor, table: Tensor, bias: Tensor, group: Tensor | None, slope: float) -> Tensor:
    padded = F.pad(feat.to(weight.dtype), (0, 0, 0, 1))  # index -1 reads this row of zeros
    out = weight.new_zeros(len(table), weight.shape[2])
    for rows, tap in zip(table.T, weight, strict=True):
        out = out + padded[rows] @ tap
    return _finish(out, bias, group, slope)


def linear(feats: list[Tensor], weight: Tensor, bias: Tensor, group: Tensor | None, slope: float) -> Tensor:
    return _finish(torch.cat(feats, 1).to(weight.dtype) @ weight, bias, group, slope)


def rounded(operand: Tensor) -> Tensor:
    """The nearest bfloat16 values, in the operand's own dtype. Gradients pass unchanged."""
    return operand + (operand.bfloat16().to(operand.dtype) - operand).detach()


def _finish(out: Tensor, bias: Tensor, group: Tensor | None, slope: float) -> Tensor:
    return F.leaky_relu(out + (bias if group is None else bias[group]), slope)
