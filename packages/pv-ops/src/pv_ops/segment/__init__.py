"""Reductions over runs of consecutive rows."""

import torch
from torch import Tensor

from pv_ops._checks import check_features, check_index, check_shape, check_sorted
from pv_ops._dispatch import Backend, load_backend


def batch_offsets(batch: Tensor) -> Tensor:
    """(B + 1,) int64: where each cloud of a sorted batch (N,) starts, then N. No points count as one cloud."""
    clouds = int(batch[-1]) + 1 if len(batch) else 1
    return torch.searchsorted(batch.contiguous(), torch.arange(clouds + 1, device=batch.device))


def segment_max(feat: Tensor, offsets: Tensor, *, check: bool = True, backend: Backend = "auto") -> Tensor:
    """The largest value of each channel in rows offsets[b] to offsets[b + 1].

    Args:
        feat: (N, C) float. Where rows tie, the first gets the gradient.
        offsets: (B + 1,) sorted integers in [0, N].
        check: False skips the range check, for offsets known to be right.

    Returns:
        (B, C). An empty segment gives 0, and a NaN gives NaN.

    Example:
        >>> segment_max(torch.tensor([[1.0], [3.0], [-2.0]]), torch.tensor([0, 2, 2, 3])).tolist()
        [[3.0], [0.0], [-2.0]]
    """
    check_features("feat", feat, None, None)
    check_shape("offsets", offsets, None)
    if check:
        check_index("offsets", offsets, 0, len(feat) + 1)
        check_sorted("offsets", offsets)
    offsets = offsets.long()
    if len(feat) == 0:
        return feat.new_zeros(len(offsets) - 1, feat.shape[1])
    rows = load_backend(__name__, backend, feat, offsets).segment_argmax(feat.detach(), offsets)
    return feat.gather(0, rows.long()).where(offsets.diff()[:, None] > 0, 0)
