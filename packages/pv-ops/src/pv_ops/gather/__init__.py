"""Weighted gather and its transpose, weighted scatter, each the other's gradient; and the maximum of gathered rows."""

import torch
from torch import Tensor

from pv_ops._blocks import learns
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


@reports("irregular")
def gather_max(feat: Tensor, index: Tensor, *, check: bool = True, backend: Backend = "auto") -> Tensor:
    """out[m] = the largest of feat[index[m, k]] over k, in each channel.

    Args:
        feat: (N, C) float. Where rows tie, the first in index gets the gradient.
        index: (M, K) integers in [0, N), or -1 for a row of zeros, which takes part. K is at least 1.
        check: False skips the range check, for an index known to be right.

    Returns:
        (M, C), dtype of feat. A NaN gives NaN.

    Example:
        >>> gather_max(torch.tensor([[2.0, -3.0], [6.0, -1.0]]), torch.tensor([[0, 1], [0, -1]])).tolist()
        [[6.0, -1.0], [2.0, 0.0]]
    """
    check_features("feat", feat, None, None)
    check_shape("index", index, None, None)
    if index.shape[1] == 0:
        raise ValueError("index has no columns, and nothing has no maximum")
    index = as_index("index", index, -1, feat.shape[0], check)
    if (backend := choose(backend, feat, index)) == "reference":
        return reference.from_slots(feat, index, reference.best_slots(feat.detach(), index))
    out, slots = _ops.gather_max(feat.detach(), index, learns(feat), backend)
    return reference.from_slots(feat, index, slots) if learns(feat) else out


def _terms(index: Tensor, weight: Tensor, length: int | None, rows: int, check: bool) -> tuple[Tensor, Tensor]:
    check_shape("index", index, length, None)
    check_shape("weight", weight, *index.shape)
    return as_index("index", index, -1, rows, check), weight.detach()
