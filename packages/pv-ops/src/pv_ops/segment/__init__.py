"""Reductions over runs of consecutive rows."""

import torch
from torch import Tensor

from pv_ops._checks import as_index, check_features, check_shape, cloud_count
from pv_ops._dispatch import Backend, choose
from pv_ops.profiling import reports
from pv_ops.segment import _ops, reference


def batch_offsets(batch: Tensor, clouds: int | None = None) -> Tensor:
    """(B + 1,) int64: where each cloud of a sorted batch (N,) starts, then N.

    B is `clouds`, or else is read from batch, where no points count as one cloud.
    """
    clouds = cloud_count(batch) if clouds is None else clouds
    return torch.searchsorted(batch.contiguous(), torch.arange(clouds + 1, device=batch.device))


@reports("irregular")
def segment_sum(feat: Tensor, offsets: Tensor, *, check: bool = True, backend: Backend = "auto") -> Tensor:
    """The sum of rows offsets[b] to offsets[b + 1].

    Args:
        feat: (N, C) float. Receives gradients. Half precision is summed in at least float32.
        offsets: (B + 1,) sorted integers in [0, N].
        check: False skips the range check, for offsets known to be right.

    Returns:
        (B, C), dtype of feat. An empty segment gives 0. Long segments lose no accuracy.
        On the CPU a segment's bits depend neither on other segments nor on the thread count.

    Example:
        >>> segment_sum(torch.tensor([[1.0], [3.0], [-2.0]]), torch.tensor([0, 2, 2, 3])).tolist()
        [[4.0], [0.0], [-2.0]]
    """
    return _sum(feat, offsets, False, check, backend)


@reports("irregular")
def segment_mean(feat: Tensor, offsets: Tensor, *, check: bool = True, backend: Backend = "auto") -> Tensor:
    """The mean of rows offsets[b] to offsets[b + 1], otherwise as `segment_sum`. An empty segment gives 0.

    Example:
        >>> segment_mean(torch.tensor([[1.0], [3.0], [-2.0]]), torch.tensor([0, 2, 2, 3])).tolist()
        [[2.0], [0.0], [-2.0]]
    """
    return _sum(feat, offsets, True, check, backend)


@reports("irregular")
def segment_max(feat: Tensor, offsets: Tensor, *, check: bool = True, backend: Backend = "auto") -> Tensor:
    """The largest value of each channel in rows offsets[b] to offsets[b + 1].

    Args:
        feat: (N, C) float. Where rows tie, the first gets the gradient.
        offsets: (B + 1,) sorted integers in [0, N].
        check: False skips the range check, for offsets known to be right.

    Returns:
        (B, C), dtype of feat. An empty segment gives 0, and a NaN gives NaN.

    Example:
        >>> segment_max(torch.tensor([[1.0], [3.0], [-2.0]]), torch.tensor([0, 2, 2, 3])).tolist()
        [[3.0], [0.0], [-2.0]]
    """
    offsets, backend = _prepare(feat, offsets, check, backend)
    if feat.requires_grad and torch.is_grad_enabled():
        if backend == "reference":
            return reference.segment_argmax(feat, offsets)[0]
        return _ops.segment_argmax(feat, offsets, backend)[0]
    return reference.segment_max(feat, offsets) if backend == "reference" else _ops.segment_max(feat, offsets, backend)


def _sum(feat: Tensor, offsets: Tensor, mean: bool, check: bool, backend: Backend) -> Tensor:
    offsets, backend = _prepare(feat, offsets, check, backend)
    if backend == "reference":
        return reference.segment_sum(feat, offsets, mean)
    return _ops.segment_sum(feat, offsets, mean, backend)


def _prepare(feat: Tensor, offsets: Tensor, check: bool, backend: Backend) -> tuple[Tensor, Backend]:
    check_features("feat", feat, None, None)
    check_shape("offsets", offsets, None)
    if offsets.shape[0] == 0:
        raise ValueError("offsets must have one entry more than there are segments, but is empty")
    offsets = as_index("offsets", offsets, 0, feat.shape[0] + 1, check, ordered=True)
    return offsets, choose(backend, feat, offsets, extra="scatter")
