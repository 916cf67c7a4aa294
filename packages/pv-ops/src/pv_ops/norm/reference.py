"""Weighted batch normalisation in plain PyTorch."""

import torch.nn.functional as F
from torch import Tensor


def batch_norm(
    feat: Tensor, weight: Tensor, bias: Tensor, mass: Tensor, eps: float, slope: float
) -> tuple[Tensor, Tensor, Tensor]:
    """mass (N,) is each row's part in the statistics, and sums to 1."""
    mean = (mass[:, None] * feat).sum(0)
    var = (mass[:, None] * (feat - mean).square()).sum(0)  # E[x^2] - mean^2 would lose float32
    out = F.leaky_relu((feat - mean) * (var + eps).rsqrt() * weight + bias, slope)
    return out.to(feat.dtype), mean.detach().to(feat.dtype), var.detach().to(feat.dtype)
