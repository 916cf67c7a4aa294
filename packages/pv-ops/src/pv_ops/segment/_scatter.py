"""Segment reductions by torch-scatter's kernels, made to agree with the reference."""

import torch
from torch import Tensor
from torch_scatter import gather_csr, segment_max_csr, segment_sum_csr  # type: ignore

from pv_ops.segment import reference
from pv_ops.segment.reference import lengths, pick, widen


def segment_sum(feat: Tensor, offsets: Tensor, mean: bool) -> Tensor:
    if _idle(feat, offsets):
        return reference.segment_sum(feat, offsets, mean)
    out = segment_sum_csr(widen(feat), _confine(offsets, len(feat)))
    return (out / lengths(offsets) if mean else out).to(feat.dtype)


def segment_spread(feat: Tensor, offsets: Tensor, rows: int, mean: bool) -> Tensor:
    values = (widen(feat) / lengths(offsets)).to(feat.dtype) if mean else feat
    out = feat.new_zeros(rows, feat.shape[1])
    return out if _idle(out, offsets) else gather_csr(values, _confine(offsets, rows), out)


def segment_max(feat: Tensor, offsets: Tensor) -> Tensor:
    return segment_argmax(feat, offsets)[0]


def segment_argmax(feat: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    if _idle(feat, offsets):
        return reference.segment_argmax(feat, offsets)
    offsets, none = _confine(offsets, len(feat)), len(feat)
    largest, index = segment_max_csr(feat, offsets)
    # torch-scatter passes over NaN, -inf and the lowest float. A second search ranks them: NaN, a number, -inf.
    rank, first = segment_max_csr(2 * feat.isnan().to(torch.int8) + (feat > -torch.inf), offsets)
    index = first.where((rank == 2) | (largest <= torch.finfo(feat.dtype).min), index)
    index = index.where(index < none, -1).int()
    return pick(feat, index), index


def segment_place(feat: Tensor, index: Tensor, rows: int) -> Tensor:
    return feat.new_zeros(rows + 1, feat.shape[1]).scatter_(0, index.long() % (rows + 1), feat)[:rows]


def _confine(offsets: Tensor, rows: int) -> Tensor:
    """torch-scatter checks no bounds."""
    return offsets.long().clamp(0, rows).cummax(0).values


def _idle(feat: Tensor, offsets: Tensor) -> bool:
    """Given no work, torch-scatter can kill the process by dividing by zero."""
    return feat.numel() == 0 or len(offsets) == 1
