"""Segment reductions in plain PyTorch. A spare first and last segment take the rows outside the offsets."""

import torch
import torch.nn.functional as F
from torch import Tensor


def segment_sum(feat: Tensor, offsets: Tensor, mean: bool) -> Tensor:
    wide = widen(feat)
    out = wide.new_zeros(offsets.shape[0] + 1, feat.shape[1]).scatter_add(0, _segments(feat, offsets), wide)[1:-1]
    return (out / lengths(offsets) if mean else out).to(feat.dtype)


def segment_max(feat: Tensor, offsets: Tensor) -> Tensor:
    return _reduce(feat, _segments(feat, offsets), offsets, "amax", 0)[1:-1]


def segment_argmax(feat: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    values, segments, rows = feat.detach(), _segments(feat, offsets), feat.shape[0]
    largest = values.isnan() | (values == _reduce(values, segments, offsets, "amax", 0).gather(0, segments))
    candidates = torch.arange(rows, dtype=torch.int32, device=feat.device)[:, None].where(largest, rows)
    index = _reduce(candidates, segments, offsets, "amin", -1)[1:-1]
    return pick(feat, index), index


def pick(feat: Tensor, index: Tensor) -> Tensor:
    """out[b, c] = feat[index[b, c], c], or 0 where the index is -1."""
    rows = feat if feat.shape[0] else F.pad(feat, (0, 0, 0, 1))
    return rows.gather(0, index.long().clamp_min(0)).where(index >= 0, 0)


def widen(feat: Tensor) -> Tensor:
    """feat in the device's widest floats, which long running sums need."""
    return feat.float() if feat.is_mps else feat.double()


def lengths(offsets: Tensor) -> Tensor:
    """(B, 1): what a mean divides by."""
    return offsets.diff().clamp_min(1)[:, None]


def _segments(feat: Tensor, offsets: Tensor) -> Tensor:
    """(N, C): the segment of each value, counting the spare first one."""
    rows = torch.arange(feat.shape[0], dtype=offsets.dtype, device=feat.device)
    return torch.searchsorted(offsets.contiguous(), rows, right=True)[:, None].expand_as(feat)


def _reduce(feat: Tensor, segments: Tensor, offsets: Tensor, how: str, empty: int) -> Tensor:
    out = feat.new_full((offsets.shape[0] + 1, feat.shape[1]), empty)
    return out.scatter_reduce(0, segments, feat, how, include_self=False)
