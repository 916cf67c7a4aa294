"""The kernel point sums of one row, which every CPU kernel here starts from.

A kernel point has a lane. Only about one in ten influences is not zero, so those are listed first, without branches.
Gradients use the same code from the other side: a point sums over its users, with the kernel points mirrored.
"""

from typing import Any, NamedTuple

import numpy as np

from pv_ops._jit import inline, jit
from pv_ops._lanes import add_square, bits, count, lowest_bit, maximum, sqrt
from pv_ops._vector import LANES, load, multiply_add, splat, store

USUAL = 3  # a neighbour seldom influences more kernel points


class Lists(NamedTuple):
    """Row m lies at centres[m], and sums over rows[starts[m]:starts[m + 1]] of pos, where they are not -1."""

    centres: np.ndarray
    pos: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    longest: int
    points: np.ndarray  # (3, LANES), infinite past the last
    size: int
    inverse: np.float32  # of the extent


@jit
def workspace(lists: Lists, channels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sums (K, C or more), influences and terms."""
    width = (channels + LANES - 1) // LANES * LANES
    raw = np.empty(lists.size * width + (lists.longest + 1) * LANES, np.float32)
    floats = raw[-np.int64(raw.ctypes.data) % 64 // 4 :]
    sums, influences = floats[: lists.size * width], floats[lists.size * width :][: lists.longest * LANES]
    terms = np.empty(lists.longest * LANES + USUAL, np.uint32)
    return sums.reshape(lists.size, width), influences.reshape(lists.longest, LANES), terms


@inline
def collect(lists: Lists, m: int, feat: np.ndarray, step: int, factor: np.ndarray, work: tuple[np.ndarray, ...]) -> Any:
    """Fill the sums of row m, and return each kernel point's total influence.

    feat has `step` rows for each of pos: one, or one for each kernel point. A factor with rows scales their influences.
    """
    (sums, influences, terms), pos, rows, row = work, lists.pos, lists.rows, np.uint64(m)
    x, y, z = lists.centres[row, 0], lists.centres[row, 1], lists.centres[row, 2]
    along_x, along_y, along_z = load(lists.points, 0, 0), load(lists.points, 1, 0), load(lists.points, 2, 0)
    start, found, total = lists.starts[row], 0, splat(0)
    for slot in range(lists.starts[m + 1] - start):
        n = np.uint32(rows[np.uint64(start + slot)])
        if n >= len(pos):
            continue
        dx, dy, dz = along_x - (pos[n, 0] - x), along_y - (pos[n, 1] - y), along_z - (pos[n, 2] - z)
        influence = maximum(splat(1) - sqrt(add_square(add_square(dx * dx, dy), dz)) * lists.inverse, 0)
        total, near = total + influence, influence > 0
        store(influences, slot, 0, influence * load(factor, n, 0) if len(factor) else influence)
        left = bits(near)
        for place in range(USUAL):
            terms[np.uint64(found + place)], left = slot * LANES + lowest_bit(left), left & left - 1
        for place in range(USUAL, count(near)):
            terms[np.uint64(found + place)], left = slot * LANES + lowest_bit(left), left & left - 1
        found += count(near)

    for k in range(len(sums)):
        for c in range(0, sums.shape[1], LANES):
            store(sums, k, c, splat(0))
    for place in range(found):
        term = int(terms[np.uint64(place)])
        slot, k = term >> 4, term & LANES - 1
        source = rows[np.uint64(start + slot)] * step + (k if step > 1 else 0)
        share = splat(influences[np.uint64(slot), np.uint64(k)])
        for c in range(0, sums.shape[1], LANES):
            store(sums, k, c, multiply_add(load(feat, source, c), share, load(sums, k, c)))
    return total
