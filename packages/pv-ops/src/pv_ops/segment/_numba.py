"""Segment reductions on the CPU.

Threads share out the rows. A long segment is cut into pieces, counted from its start, whose results are merged
in pairs. That keeps every thread busy on a single segment, keeps sums accurate, and fixes their order.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.extending import intrinsic
from torch import Tensor

from pv_ops._jit import Kernel, empty, jit, share
from pv_ops._lanes import broadcast
from pv_ops._memory import address, prefetch
from pv_ops._vector import LANES, load, splat, store
from pv_ops.segment.reference import lengths

SUM, MEAN, MAX, ARGMAX = range(4)
PIECE = 128  # rows
_NO_INDEX = np.empty((0, 0), np.float32)


@intrinsic
def _larger(context: Any, best: Any, value: Any) -> Any:
    """The maximum, or NaN if either is."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        best, value = args
        larger = builder.select(builder.fcmp_ordered(">", value, best), value, best)
        words = ir.VectorType(ir.IntType(32), LANES)
        nan = builder.sext(builder.fcmp_unordered("uno", value, value), words)  # all ones, which is a NaN
        return builder.bitcast(builder.or_(builder.bitcast(larger, words), nan), best.type)

    return best(best, value), generate


@intrinsic
def _where_beaten(context: Any, best: Any, value: Any, yes: Any, no: Any) -> Any:
    """yes where value is larger than best, or the first NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        best, value, yes, no = args
        beaten = builder.and_(builder.fcmp_unordered(">", value, best), builder.fcmp_ordered("ord", best, best))
        return builder.select(beaten, yes, no)

    return best(best, value, yes, no), generate


@intrinsic
def _divide(context: Any, value: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fdiv(args[0], broadcast(builder, builder.sitofp(args[1], ir.FloatType()), LANES))

    return value(value, count), generate


@intrinsic
def _bits(context: Any, row: Any) -> Any:
    """The float with the bits of an int32, so that row numbers can travel in vectors."""
    return types.float32(types.int32), lambda context, builder, _, args: builder.bitcast(args[0], ir.FloatType())


@jit
def _read(feat: np.ndarray, low: int, high: int, n: int, c: int) -> Any:
    """Load from the tile feat[low:high], which is read column by column, and fetch the next tile in memory order."""
    if feat.shape[1] < 1024:  # the processor follows rows by itself only if each has a page of its own
        prefetch(address(feat) + 4 * (high * feat.shape[1] + c * (high - low) + (n - low) * LANES))
    return load(feat, n, c)


@jit
def _span(offsets: np.ndarray, segment: int, rows: int) -> tuple[int, int]:
    """Within [0, rows], whatever the offsets hold."""
    start = min(max(offsets[segment], 0), rows)
    return start, min(max(offsets[segment + 1], start), rows)


@jit
def _first_from(offsets: np.ndarray, row: int) -> int:
    """The first segment that starts at or after row."""
    low, high = 0, len(offsets) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if offsets[middle] < row else (low, middle)
    return low


@jit
def _reduce_short(
    mode: int, feat: np.ndarray, offsets: np.ndarray, out: np.ndarray, index: np.ndarray, at: int
) -> None:
    """Reduce the segments of at most PIECE rows into out[at:], a tile of rows at a time in registers."""
    tile = max(512 // max(feat.shape[1], 1), 8)
    for segment in range(len(offsets) - 1):
        start, end = _span(offsets, segment, len(feat))
        m, low = at + segment, start
        for c in range(0, feat.shape[1] if start == end else 0, LANES):
            store(out, m, c, splat(0))
            if mode == ARGMAX:
                store(index, m, c, splat(_bits(-1)))
        while low < end <= start + PIECE:
            high = min(low + tile, end)
            for c in range(0, feat.shape[1], LANES):
                if mode <= MEAN:
                    value = load(out, m, c) if low > start else splat(0)
                    for n in range(low, high):
                        value = value + _read(feat, low, high, n, c)
                    if mode == MEAN and high == end:
                        value = _divide(value, end - start)
                elif mode == MAX:
                    value = load(out, m, c) if low > start else splat(-np.inf)
                    for n in range(low, high):
                        value = _larger(value, _read(feat, low, high, n, c))
                else:
                    value = load(out, m, c) if low > start else splat(-np.inf)
                    row = load(index, m, c) if low > start else splat(_bits(start))
                    for n in range(low, high):
                        other = _read(feat, low, high, n, c)
                        value, row = _larger(value, other), _where_beaten(value, other, splat(_bits(n)), row)
                    store(index, m, c, row)
                store(out, m, c, value)
            low = high


@jit
def _reduce_share(
    mode: int,
    feat: np.ndarray,
    offsets: np.ndarray,
    low: int,
    high: int,
    pieces: np.ndarray,
    piece_index: np.ndarray,
    out: np.ndarray,
    index: np.ndarray,
) -> None:
    """Reduce the short segments, and the pieces of long ones, that start in rows low to high."""
    first, last = _first_from(offsets, low), _first_from(offsets, high)
    _reduce_short(mode, feat, offsets[first : last + 1], out, index, first)
    cuts = np.empty(2, offsets.dtype)
    for segment in range(max(first - 1, 0), last):
        start, end = _span(offsets, segment, len(feat))
        if end - start > PIECE:
            for piece in range(max(low - start + PIECE - 1, 0) // PIECE, (min(end, high) - start + PIECE - 1) // PIECE):
                cuts[0], cuts[1] = start + piece * PIECE, min(start + (piece + 1) * PIECE, end)
                _reduce_short(
                    SUM if mode == MEAN else mode, feat, cuts, pieces, piece_index, 2 * start // PIECE + piece
                )


@jit
def _merge(
    mode: int,
    rows: int,
    offsets: np.ndarray,
    pieces: np.ndarray,
    piece_index: np.ndarray,
    out: np.ndarray,
    index: np.ndarray,
) -> None:
    """Finish the long segments."""
    for segment in range(len(out) if rows > PIECE else 0):
        start, end = _span(offsets, segment, rows)
        if end - start <= PIECE:
            continue
        first, count, step = 2 * start // PIECE, (end - start + PIECE - 1) // PIECE, 1
        while step < count:
            for i in range(first, first + count - step, 2 * step):
                for c in range(0, pieces.shape[1], LANES):
                    a, b = load(pieces, i, c), load(pieces, i + step, c)
                    store(pieces, i, c, a + b if mode <= MEAN else _larger(a, b))
                    if mode == ARGMAX:
                        row = _where_beaten(a, b, load(piece_index, i + step, c), load(piece_index, i, c))
                        store(piece_index, i, c, row)
            step *= 2
        for c in range(0, out.shape[1], LANES):
            value = load(pieces, first, c)
            store(out, segment, c, _divide(value, end - start) if mode == MEAN else value)
            if mode == ARGMAX:
                store(index, segment, c, load(piece_index, first, c))


@Kernel
def _reduce(parts: int, mode: int, feat: np.ndarray, offsets: np.ndarray, out: np.ndarray, index: np.ndarray) -> None:
    # A long segment's pieces lie from 2 * start // PIECE on, where they cannot reach those of the next.
    slots = 2 * len(feat) // PIECE + 1
    pieces = np.empty((slots, feat.shape[1]), np.float32)
    piece_index = np.empty((slots if mode == ARGMAX else 0, feat.shape[1]), np.float32)
    for part in prange(parts):
        low, high = share(len(feat) + 1, part, parts)
        _reduce_share(mode, feat, offsets, low, high, pieces, piece_index, out, index)
    _merge(mode, len(feat), offsets, pieces, piece_index, out, index)


@Kernel
def _spread(parts: int, feat: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    whole = out.shape[1] // LANES * LANES  # some processors store part of a vector very slowly
    for part in prange(parts):
        low, high = share(len(out), part, parts)
        segment = _first_from(offsets, low) - 1
        for n in range(low, high):
            while segment < len(feat) and offsets[segment + 1] <= n:
                segment += 1
            inside = 0 <= segment < len(feat)
            for c in range(0, whole, LANES):
                store(out, n, c, load(feat, segment, c) if inside else splat(0))
            for c in range(whole, out.shape[1]):
                out[np.uint64(n), np.uint64(c)] = feat[np.uint64(segment), np.uint64(c)] if inside else np.float32(0)


@Kernel
def _place(parts: int, feat: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    for part in prange(parts):
        start, end = share(len(feat), part, parts)
        for segment in range(start, end):
            for c in range(feat.shape[1]):
                if np.uint32(index[segment, c]) < len(out):
                    out[np.uint32(index[segment, c]), c] = feat[segment, c]


def _run(mode: int, feat: Tensor, offsets: Tensor, index: np.ndarray = _NO_INDEX) -> Tensor:
    out = empty(offsets.shape[0] - 1, feat.shape[1])
    _reduce(mode, feat, offsets, out, index)
    return out.type_as(feat)


def segment_sum(feat: Tensor, offsets: Tensor, mean: bool) -> Tensor:
    return _run(MEAN if mean else SUM, feat, offsets)


def segment_spread(feat: Tensor, offsets: Tensor, rows: int, mean: bool) -> Tensor:
    out = empty(rows, feat.shape[1])
    _spread(feat.float() / lengths(offsets) if mean else feat, offsets, out)
    return out.to(feat.dtype)


def segment_max(feat: Tensor, offsets: Tensor) -> Tensor:
    return _run(MAX, feat, offsets)


def segment_argmax(feat: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    index = empty(len(offsets) - 1, feat.shape[1], dtype=np.int32)
    return _run(ARGMAX, feat, offsets, index.numpy().view(np.float32)), index


def segment_place(feat: Tensor, index: Tensor, rows: int) -> Tensor:
    out = empty(rows, feat.shape[1]).zero_()
    _place(feat, index, out)
    return out.to(feat.dtype)
