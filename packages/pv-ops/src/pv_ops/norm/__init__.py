"""Batch normalisation with a fused activation, over rows that may each stand for many."""

import torch
from torch import Tensor

from pv_ops._checks import check_features, check_shape, check_slope
from pv_ops._dispatch import Backend, choose
from pv_ops.norm import _ops, reference
from pv_ops.profiling import reports


@reports("computation")
def batch_norm(
    feat: Tensor,
    weight: Tensor,
    bias: Tensor,
    count: Tensor | None = None,
    *,
    eps: float = 1e-5,
    slope: float = 1.0,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalise each channel by its own mean and variance, scale and shift it, then apply leaky ReLU.

    Args:
        feat: (N, C) float. It, weight and bias receive gradients.
        weight, bias: (C,).
        count: (N,), not negative and not all 0: how many equal rows each row stands for. One each by default.
        slope: of the activation below zero, from 0 (ReLU) to 1 (none).

    Returns:
        The result (N, C), then the mean and the biased variance (C,), in at least float32 and without gradient.

    Example:
        >>> feat, count = torch.tensor([[0.0], [4.0]]), torch.tensor([3, 1])
        >>> _, mean, var = batch_norm(feat, torch.ones(1), torch.zeros(1), count)
        >>> mean.item(), var.item()
        (1.0, 3.0)
    """
    check_features("feat", feat, None, None)
    check_features("weight", weight, feat.shape[1])
    check_features("bias", bias, feat.shape[1])
    if feat.shape[0] == 0:
        raise ValueError("feat has no rows to take statistics from")
    if count is not None:
        check_shape("count", count, feat.shape[0])
    check_slope(slope)
    mass = None
    if count is not None:
        count = count.detach().to(torch.promote_types(feat.dtype, torch.float32))  # halves cannot count this far
        mass = count / count.sum()
    if (backend := choose(backend, feat, weight, bias, mass)) == "reference":
        return reference.batch_norm(feat, weight, bias, mass, eps, slope)
    mass = reference.uniform(feat) if mass is None else mass
    return _ops.batch_norm(feat, weight, bias, mass, float(eps), float(slope), backend)
