"""Cut work into pieces whose intermediate results stay in the cache."""

from bisect import bisect_right
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import pv_ops

PIECE_FLOATS, GPU_PIECE_FLOATS = 3 * 2**20, 2**28  # what the wide layers hold at once in an optimized network


def piece_rows(like: Tensor, channels: int) -> int:
    """How many rows of so many channels make a piece, on the device of `like`."""
    return (PIECE_FLOATS if like.is_cpu else GPU_PIECE_FLOATS) // channels + 1


def runs(offsets: list[int], size: int) -> Iterator[tuple[slice, slice]]:
    """Consecutive segments and their rows: at most `size` rows, or else one segment."""
    first = 0
    while first < len(offsets) - 1:
        last = max(bisect_right(offsets, offsets[first] + size) - 1, first + 1)
        yield slice(first, last), slice(offsets[first], offsets[last])
        first = last


def pool_in_pieces(describe: Callable[[slice], Tensor], offsets: Tensor, rows: int, piece: int | None) -> Tensor:
    """The maximum of describe(some rows) over each segment, taking about `piece` rows at a time, or else all."""
    if piece is None or rows <= piece:
        return pv_ops.segment_max(describe(slice(0, rows)), offsets, check=False)
    return torch.cat(
        [
            pv_ops.segment_max(describe(part), offsets[some.start : some.stop + 1] - part.start, check=False)
            for some, part in runs(offsets.tolist(), piece)
        ]
    )
