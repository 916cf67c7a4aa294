"""Weighted gather and its transpose, weighted scatter. Each is the other's gradient."""

import torch
from torch import Tensor

from pv_ops._checks import as_index, check_features, check_shape, whole_number
from pv_ops._dispatch import Backend, choose
from pv_ops.gather import _ops, reference
from pv_ops.profiling import reports


@reports("irregular")
def weighted_gather(
    feat: Tensor, index: Tensor, weight: Tensor, *, check: bool = True, backend: Backend = "auto"
) -> Tensor:
    """out[m] = sum over k of weight[m, k] * feat[index[m, k]].

    Args:
        feat: (N, C) float. Receives gradients.
        index: (M, K) integers in [0, N), or -1 for no term.
        weight: (M, K). Receives no gradient.
        check: False skips the range check, for an index known to be right.

    Returns:
        (M, C), dtype of feat.

    Example:
        >>> feat, index = torch.tensor([[2.0], [6.0]]), torch.tensor([[0, 1, -1]])
        >>> weighted_gather(feat, index, torch.tensor([[0.75, 0.25, 9.0]])).tolist()
        [[3.0]]
    """
    check_features("feat", feat, None, None)
    index, weight = _terms(index, weight, None, len(feat), check)
    if (backend := choose(backend, feat, index)) == "reference":
        return reference.weighted_gather(feat, index, weight.to(feat.dtype))
    return _ops.weighted_gather(feat, index, weight.float(), backend)


@reports("irregular")
def weighted_scatter(
    feat: Tensor, index: Tensor, weight: Tensor, rows: int, *, check: bool = True, backend: Backend = "auto"
) -> Tensor:
    """out[index[m, k]] += weight[m, k] * feat[m], starting from zeros.

    Args:
        feat: (M, C) float. Receives gradients.
        index: (M, K) integers in [0, rows), in any order, or -1 for no term.
        weight: (M, K). Receives no gradient.
        check: False skips the range check, for an index known to be right.

    Returns:
        (rows, C), dtype of feat. The kernels give the same bits on every run.
    """
    check_features("feat", feat, None, None)
    if not (isinstance(rows, torch.SymInt) or torch.compiler.is_compiling()):
        rows = whole_number("rows", rows, 0)
    index, weight = _terms(index, weight, len(feat), rows, check)
    if (backend := choose(backend, feat, index)) == "reference":
        return reference.weighted_scatter(feat, index, weight.to(feat.dtype), rows)
    return _ops.weighted_scatter(feat, index, weight.float(), rows, backend)


def _terms(index: Tensor, weight: Tensor, length: int | None, rows: int, check: bool) -> tuple[Tensor, Tensor]:
    check_shape("index", index, length, None)
    check_shape("weight", weight, *index.shape)
    return as_index("index", index, -1, rows, check), weight.detach()
