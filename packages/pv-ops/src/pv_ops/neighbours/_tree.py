"""The spatial index: a k-d tree for each cloud, whose nodes are cut at the middle of their longest side.

Boxes are tight, so one cut sheds a far outlier. Cuts are stable, so coincident points end up divided by row.
"""

from typing import NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor

from pv_ops._jit import Kernel, as_array, empty, inline, jit
from pv_ops._lanes import as_integer, load_four, maximum, minimum, store

# A cut halves a side or a number of coincident points. A float64 side can be halved some 2,100 times.
MAX_DEPTH = 8192
CHILD, START, END, LEAST = range(4)
LOW, HIGH = 0, 4


class Tree(NamedTuple):
    """Node b is the root of cloud b. An empty cloud's root has no box."""

    points: np.ndarray  # (N, 4): x, y, z and the bits of the row, leaf by leaf, and by row within a leaf
    boxes: np.ndarray  # (nodes, 8): the corners, from columns LOW and HIGH on
    links: np.ndarray  # (nodes, 4): the first of two children or 0, the range of points, and their least row


@inline
def _measure(points: np.ndarray, boxes: np.ndarray, node: int, start: int, end: int) -> int:
    """Set the node's box, and return its longest axis."""
    low = high = load_four(points, start, 0)
    for step in range((end - start + 1) >> 1):
        a, b = load_four(points, start + step, 0), load_four(points, end - 1 - step, 0)
        low, high = minimum(low, minimum(a, b)), maximum(high, maximum(a, b))
    store(boxes, node, LOW, low)
    store(boxes, node, HIGH, high)
    x = boxes[node, HIGH] - boxes[node, LOW]
    y = boxes[node, HIGH + 1] - boxes[node, LOW + 1]
    z = boxes[node, HIGH + 2] - boxes[node, LOW + 2]
    return 2 if z > max(x, y) else int(y > x)


@inline
def _partition(points: np.ndarray, spare: np.ndarray, start: int, end: int, axis: int, cut: float, flip: bool) -> int:
    """Move the points above the cut, or if `flip` the others, to the end. Returns where they start."""
    kept, moved = start, 0
    for n in range(start, end):
        point, beyond = load_four(points, n, 0), (points[np.uint64(n), np.uint64(axis)] > cut) != flip
        # Storing to both sides costs less than a branch that cannot be predicted.
        store(points, kept, 0, point)
        store(spare, moved, 0, point)
        kept += 1 - beyond
        moved += beyond
    for n in range(moved):
        store(points, kept + n, 0, load_four(spare, n, 0))
    return kept


@jit
def _grow(points: np.ndarray, boxes: np.ndarray, links: np.ndarray, roots: np.ndarray, free: int, leaf: int) -> int:
    """Cut the roots into nodes of at most `leaf` points, numbered from `free`. Returns the next free number."""
    most = 0
    for root in roots:
        most = max(most, links[root, END] - links[root, START])
    spare, stack = np.empty((most, 4), points.dtype), np.empty(MAX_DEPTH, np.int64)
    for root in roots:
        stack[0], top = root, int(links[root, END] > links[root, START])
        while top:
            top -= 1
            node = stack[top]
            start, end = links[node, START], links[node, END]
            axis = _measure(points, boxes, node, start, end)
            links[node, CHILD], links[node, LEAST] = 0, as_integer(points[start, 3])
            if end - start <= leaf:
                continue
            low, high = boxes[node, LOW + axis], boxes[node, HIGH + axis]
            cut = points.dtype.type(low / 2 + high / 2)
            cut = cut if low < cut < high else low
            # The side nearer to the last leaf comes first, so that consecutive points lie close together.
            flip = start > links[root, START] and points[start - 1, axis] > cut
            middle = _partition(points, spare, start, end, axis, cut, flip)
            if not start < middle < end:
                middle = (start + end) // 2
            links[node, CHILD] = free
            links[free, START], links[free, END] = start, middle
            links[free + 1, START], links[free + 1, END] = middle, end
            stack[top], stack[top + 1] = free + 1, free
            top, free = top + 2, free + 2
    return free


@Kernel
def _grow_shares(
    parts: int,
    points: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    roots: np.ndarray,
    before: np.ndarray,
    free: int,
    leaf: int,
) -> None:
    for part in prange(parts):
        first, last = share_by_size(before, part, parts)
        # A root of n points has at most 2 (n - 1) nodes below it.
        _grow(points, boxes, links, roots[first:last], free + 2 * (before[first] - first), leaf)


@jit
def share_by_size(offsets: np.ndarray, part: int, parts: int) -> tuple[int, int]:
    """One of `parts` runs of the segments between offsets, of about equal size. Middles decide."""
    first = last = 0
    for n in range(len(offsets) - 1):
        owner = (offsets[n] + offsets[n + 1]) * parts // (2 * offsets[-1] + 1)
        first += owner < np.int64(part)
        last += owner <= np.int64(part)
    return first, last


@jit
def _fill(pos: np.ndarray, points: np.ndarray) -> None:
    """Both hold floats, seen as integers."""
    for n in range(len(pos)):
        points[n, 0], points[n, 1], points[n, 2], points[n, 3] = pos[n, 0], pos[n, 1], pos[n, 2], n


def build(pos: Tensor, offsets: Tensor, leaf: int) -> Tree:
    """The trees of the clouds in pos (N, 3), with at most `leaf` points to a leaf."""
    values, clouds = as_array(pos), len(offsets) - 1
    dtype, integer = values.dtype.type, f"i{values.itemsize}"
    nodes = clouds + 2 * len(pos)  # the worst case; pages that stay untouched take no memory
    points, boxes = (empty(*shape, dtype=dtype).numpy() for shape in [(len(pos), 4), (nodes, 8)])
    links = empty(nodes, 4, dtype=np.int64).numpy()
    _fill(values.view(integer), points.view(integer))
    links[:clouds, CHILD], links[:clouds, START], links[:clouds, END] = 0, offsets[:-1], offsets[1:]
    # One thread cuts until there are enough subtrees to share out.
    free = _grow(points, boxes, links, np.arange(clouds), clouds, max(leaf, len(pos) // (2 * torch.get_num_threads())))
    roots = np.flatnonzero((links[:free, CHILD] == 0) & (links[:free, END] > links[:free, START]))
    before = np.append(0, np.cumsum(links[roots, END] - links[roots, START]))
    _grow_shares(points, boxes, links, roots, before, free, leaf)
    return Tree(points, boxes, links)
