"""Nearest neighbours in feature space, by measuring every pair."""

import numpy as np
from numba import prange

from pv_ops._jit import Kernel, inline, jit
from pv_ops._lanes import LANES, add_square, as_integer, load, splat, store
from pv_ops.neighbours._best import NO_ROW, clear, copy_lane, finish, is_mine, offer

_POINTS = 8  # sums kept in registers, enough to hide the latency of multiply-adds


@inline
def _measure(packet: np.ndarray, pos: np.ndarray, first: int, last: int, out: np.ndarray) -> None:
    """Squared distances from the packet (D, LANES) to _POINTS points from `first`, repeating `last` past the end."""
    a = b = c = d = e = f = g = h = splat(pos.dtype.type(0))
    for axis in range(len(packet)):
        query = load(packet, axis, 0)
        a = add_square(a, query - pos[first, axis])
        b = add_square(b, query - pos[min(first + 1, last), axis])
        c = add_square(c, query - pos[min(first + 2, last), axis])
        d = add_square(d, query - pos[min(first + 3, last), axis])
        e = add_square(e, query - pos[min(first + 4, last), axis])
        f = add_square(f, query - pos[min(first + 5, last), axis])
        g = add_square(g, query - pos[min(first + 6, last), axis])
        h = add_square(h, query - pos[min(first + 7, last), axis])
    store(out, 0, 0, a)
    store(out, 1, 0, b)
    store(out, 2, 0, c)
    store(out, 3, 0, d)
    store(out, 4, 0, e)
    store(out, 5, 0, f)
    store(out, 6, 0, g)
    store(out, 7, 0, h)


@jit
def _compare_share(
    part: int,
    parts: int,
    pos: np.ndarray,
    offsets: np.ndarray,
    query: np.ndarray,
    query_offsets: np.ndarray,
    index: np.ndarray,
    distance: np.ndarray,
) -> None:
    keys = np.empty((index.shape[1], LANES), pos.dtype)
    rows = np.empty(keys.shape, type(as_integer(pos.dtype.type(0))))
    packet, tile = np.empty((pos.shape[1], LANES), pos.dtype), np.empty((_POINTS, LANES), pos.dtype)
    for cloud in range(len(offsets) - 1):
        end, query_end = offsets[cloud + 1], query_offsets[cloud + 1]
        for first in range(query_offsets[cloud], query_end, LANES):
            if not is_mine(first, part, parts):
                continue
            for lane in range(LANES):
                for axis in range(len(packet)):
                    packet[axis, lane] = query[min(first + lane, query_end - 1), axis]
            clear(keys, rows, np.inf, NO_ROW)
            for start in range(offsets[cloud], end, _POINTS):
                _measure(packet, pos, start, end - 1, tile)
                for n in range(min(_POINTS, end - start)):
                    offer(load(tile, n, 0), start + n, keys, rows)
            finish(keys, rows, NO_ROW)
            for lane in range(min(LANES, query_end - first)):
                copy_lane(rows, lane, index, first + lane)
                copy_lane(keys, lane, distance, first + lane)


@Kernel
def compare_all(
    parts: int,
    pos: np.ndarray,
    offsets: np.ndarray,
    query: np.ndarray,
    query_offsets: np.ndarray,
    index: np.ndarray,
    distance: np.ndarray,
) -> None:
    for part in prange(parts):
        _compare_share(np.int64(part), parts, pos, offsets, query, query_offsets, index, distance)
