"""Segment reductions in plain PyTorch. A spare first and last segment take the rows outside the offsets.

Rows are reduced into short pieces, and those into segments, as a GPU makes the writes to one place wait in turn.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pv_ops import _gpu
from pv_ops._blocks import is_transformed, join, learns, split, widen

PIECE = 256  # rows, counted from the start of their segment


class _Pieces(NamedTuple):
    piece: Tensor  # (N,) of each row
    segment: Tensor  # (P,) of each piece, counting the spare first one
    segments: int  # B + 2


def segment_sum(feat: Tensor, offsets: Tensor, mean: bool) -> Tensor:
    pieces = _pieces(feat, offsets)

    def add(channels: Tensor) -> Tensor:
        out = _reduce(widen(channels), pieces, "sum", 0)[1:-1]
        return (out / lengths(offsets) if mean else out).to(feat.dtype)

    return join([add(*block) for block in split(feat.numel(), feat, dim=1)], 1)


def segment_max(feat: Tensor, offsets: Tensor) -> Tensor:
    return _reduce(feat, _pieces(feat, offsets), "amax", -torch.inf)[1:-1].where(offsets.diff()[:, None] > 0, 0)


def segment_argmax(feat: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    pieces, none = _pieces(feat, offsets), feat.shape[0]
    segment, rows = pieces.segment[pieces.piece], torch.arange(none, dtype=torch.int32, device=feat.device)[:, None]

    def first(channels: Tensor) -> Tensor:
        largest = (
            channels == _reduce(channels, pieces, "amax", -torch.inf).index_select(0, segment)
        ) | channels.isnan()
        return _reduce(rows.where(largest, none), pieces, "amin", none)[1:-1]

    index = join([first(*block) for block in split(feat.numel(), feat.detach(), dim=1)], 1)
    index = index.where(index < none, -1)
    return pick(feat, index), index


def pick(feat: Tensor, index: Tensor) -> Tensor:
    """out[b, c] = feat[index[b, c], c], or 0 where the index is -1."""
    rows = feat if feat.shape[0] else F.pad(feat, (0, 0, 0, 1))
    return rows.gather(0, index.long().clamp_min(0)).where(index >= 0, 0)


def lengths(offsets: Tensor) -> Tensor:
    """(B, 1): what a mean divides by."""
    return offsets.diff().clamp_min(1)[:, None]


def _pieces(feat: Tensor, offsets: Tensor) -> _Pieces:
    """Some pieces stay empty, so that their number depends on the shapes alone."""
    starts, rows = F.pad(offsets.long(), (1, 0)), torch.arange(feat.shape[0], device=feat.device)
    firsts = starts // PIECE + torch.arange(starts.shape[0], device=feat.device)  # each segment's first piece
    piece = (rows + (firsts * PIECE - starts)[torch.searchsorted(starts[1:], rows, right=True)]) // PIECE
    every = torch.arange(feat.shape[0] // PIECE + starts.shape[0], device=feat.device)
    return _Pieces(piece, torch.searchsorted(firsts[1:], every, right=True), starts.shape[0])


def _reduce(feat: Tensor, pieces: _Pieces, how: str, neutral: float) -> Tensor:
    """(B + 2, C)."""
    # On a GPU this needs no atomics, and fixes the order of a sum. But it has few derivatives, and takes only floats.
    direct = _gpu.on_gpu(feat) and feat.is_floating_point() and not (learns(feat) or is_transformed())
    for target, count in (pieces.piece, pieces.segment.shape[0]), (pieces.segment, pieces.segments):
        if direct:
            offsets = torch.searchsorted(target, torch.arange(count + 1, device=feat.device))
            feat = torch.segment_reduce(feat, how, offsets=offsets, unsafe=True, initial=neutral)
            continue
        out, index = feat.new_full((count, feat.shape[1]), neutral), target[:, None].expand_as(feat)
        # `scatter_reduce` would save its input even for a sum.
        feat = out.scatter_add(0, index, feat) if how == "sum" else out.scatter_reduce(0, index, feat, how)
    return feat
