"""Weighted batch normalisation in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pv_ops._blocks import activate, is_transformed, summable


def batch_norm(
    feat: Tensor, weight: Tensor, bias: Tensor, mass: Tensor | None, eps: float, slope: float
) -> tuple[Tensor, Tensor, Tensor]:
    """mass (N,) is each row's part in the statistics, and sums to 1; None for equal parts.

    The statistics are in at least float32.
    """
    rows, wide = feat.shape[0], torch.promote_types(feat.dtype, torch.float32)
    weight, bias = weight.to(wide), bias.to(wide)
    accurate = not feat.is_cpu or feat.dtype == torch.float64  # on the CPU, torch's kernel adds the rows one by one
    if mass is None and accurate and rows > 1 and eps > 0 and not is_transformed():
        mean, unbiased = torch.zeros_like(weight), torch.zeros_like(weight)
        out = F.batch_norm(feat, mean, unbiased, weight, bias, training=True, momentum=1.0, eps=eps)
        return activate(out, slope), mean.clone(), unbiased * (rows - 1) / rows
    mass = (uniform(feat) if mass is None else mass)[:, None]
    values = summable(feat)
    mean = (mass * values).sum(0)
    centred = values - mean  # the only (N, C) that is saved, besides the result
    var = (mass * centred.square()).sum(0)  # E[x^2] - mean^2 would lose float32
    out = torch.addcmul(bias, centred, (var + eps).rsqrt() * weight).to(feat.dtype)
    return activate(out, slope), mean.detach(), var.detach()


def uniform(feat: Tensor) -> Tensor:
    """(N,): the mass of rows that count alike."""
    return summable(feat.new_ones(feat.shape[0])) / feat.shape[0]
