"""Cutting a room into windows, as PointCNN and PVCNN do."""

from collections.abc import Iterator

import numpy as np

BLOCK_M = 1.5
CELL_M = 0.03
WINDOW_POINTS = 8192
MAX_EXTENT_M = 300  # keeps the number of a block within 16 bits
_NEIGHBOURS = (0, 1), (1, 0), (0, -1), (-1, 0), (-1, 1), (1, 1), (1, -1), (-1, -1)


def cut_windows(pos: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each window's rows (K,) and the centre (2,) of its block, for two grids half a block apart.

    pos is (N, 3) float64, from 0 to MAX_EXTENT_M. Rows come shuffled, and may repeat. A few are in no window.
    """
    for offset in 0, BLOCK_M / 2:
        for block in find_blocks(pos, offset):
            points = pos.take(block, 0).T.copy()  # (3, K), along which NumPy reduces far faster
            kept = rng.permutation(even_out(points, rng))
            centre = points[:2].take(kept, 1).min(1) + BLOCK_M / 2
            size = -(-len(kept) // -(-len(kept) // WINDOW_POINTS))
            for start in range(0, len(kept), size):
                yield block[kept[start : start + size]], centre


def find_blocks(pos: np.ndarray, offset: float) -> list[np.ndarray]:
    """The rows of each block. One of under a tenth of a window joins its first larger neighbour, if it has any."""
    x, y = (((pos[:, axis] + offset) / BLOCK_M).astype(np.uint16) + 1 for axis in (0, 1))
    stride = int(y.max()) + 2  # an empty border gives every block eight neighbours
    block = x * stride + y
    counts = np.bincount(block, minlength=(int(x.max()) + 2) * stride)
    large = counts >= WINDOW_POINTS / 10
    small = np.flatnonzero((counts > 0) & ~large)
    owner = np.arange(len(counts), dtype=np.uint16)
    for dx, dy in reversed(_NEIGHBOURS):  # so that the first is written last
        neighbour = small + dx * stride + dy
        owner[small[large[neighbour]]] = neighbour[large[neighbour]]
    block = owner[block]
    counts = np.bincount(block)
    return np.split(np.argsort(block, kind="stable").astype(np.int32), counts[counts > 0].cumsum()[:-1])


def even_out(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Columns of points (3, K), such that every occupied cell has at least the mean number, rounded down.

    The points of a thinner cell are repeated, shuffled and cut to that number, which can leave some out.
    """
    grid = ((points - points.min(1, keepdims=True)) / CELL_M).astype(np.int64)
    key, order = _sort(np.ravel_multi_index(tuple(grid), grid.max(1) + 1))
    counts = np.diff(np.flatnonzero(np.diff(key, prepend=-1, append=-1)))
    mean = len(order) // len(counts)
    thin = counts < mean
    in_thin, counts = thin.repeat(counts), counts[thin]
    copies = -(-mean // counts)
    pooled = counts * copies
    pool = order[in_thin].repeat(copies.repeat(counts))
    shuffle = rng.permutation(len(pool))
    pool = pool[shuffle[_sort(np.arange(len(counts)).repeat(pooled)[shuffle])[1]]]
    first = (pooled.cumsum() - pooled)[:, None] + np.arange(mean)
    return np.concatenate([order[~in_thin], pool[first.ravel()]])


def _sort(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted keys and their stable order. Sorting both as one number is several times faster than argsort."""
    bits = len(key).bit_length()
    packed = np.sort(key << bits | np.arange(len(key)))
    return packed >> bits, packed & (1 << bits) - 1
