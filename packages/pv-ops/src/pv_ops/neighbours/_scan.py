"""Ball query in small clouds, by reading the points in order until there are enough hits."""

import numpy as np
from numba import prange

from pv_ops._jit import Kernel, inline
from pv_ops._lanes import LANES, bits, load, lowest_bit
from pv_ops.neighbours._best import is_mine

BLOCK = 64  # points whose hits make one word


@inline
def _scan_one(columns: np.ndarray, start: int, end: int, query: np.ndarray, limit: float, out: np.ndarray) -> None:
    x, y, z, found = query[0], query[1], query[2], 0
    for first in range(start, end, BLOCK):
        hits = 0
        for n in range(0, BLOCK, LANES):
            dx, dy, dz = (
                load(columns, 0, first + n) - x,
                load(columns, 1, first + n) - y,
                load(columns, 2, first + n) - z,
            )
            hits |= bits(dx * dx + dy * dy + dz * dz < limit) << n
        if end - first < BLOCK:
            hits &= ~(-1 << (end - first))
        while hits:
            out[found] = first + lowest_bit(hits)
            found += 1
            if found == len(out):
                return
            hits &= ~(1 << lowest_bit(hits))
    padding = out[0] if found else start if end > start else -1
    for slot in range(found, len(out)):
        out[slot] = padding


@Kernel
def scan(
    parts: int,
    columns: np.ndarray,
    offsets: np.ndarray,
    query: np.ndarray,
    query_offsets: np.ndarray,
    limit: float,
    index: np.ndarray,
) -> None:
    """columns is (3, N + BLOCK), so that the last block can be read whole."""
    for part in prange(parts):
        for cloud in range(len(offsets) - 1):
            for m in range(query_offsets[cloud], query_offsets[cloud + 1]):
                if is_mine(m, part, parts):
                    _scan_one(columns, offsets[cloud], offsets[cloud + 1], query[m], limit, index[m])
