"""Searches in space. LANES queries that lie close together walk the tree as one."""

from typing import Any

import numpy as np
from numba import prange

from pv_ops._jit import Kernel, inline, jit
from pv_ops._lanes import LANES, as_integer, count, largest, load, maximum, minimum, splat, store, where
from pv_ops.neighbours._best import clear, copy_lane, finish, is_mine, offer, offer_row, precedes
from pv_ops.neighbours._tree import CHILD, END, HIGH, LEAST, LOW, MAX_DEPTH, START


@inline
def _key(x: Any, y: Any, z: Any, ball: float) -> Any:
    """The squared length. In a ball query all that is inside ties at 0, which leaves the order to the rows."""
    key = x * x + y * y + z * z
    return key if ball < 0 else where(key < ball, splat(type(ball)(0)), np.inf)


@inline
def _box_key(x: Any, y: Any, z: Any, boxes: np.ndarray, node: int, ball: float) -> Any:
    """No point in the box has a smaller key, even after rounding, since every step is monotonic."""
    at = np.uint64(node)
    x = x - minimum(maximum(x, boxes[at, LOW]), boxes[at, HIGH])
    y = y - minimum(maximum(y, boxes[at, LOW + 1]), boxes[at, HIGH + 1])
    z = z - minimum(maximum(z, boxes[at, LOW + 2]), boxes[at, HIGH + 2])
    return _key(x, y, z, ball)


@inline
def _walk(
    points: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    root: int,
    packet: np.ndarray,
    ball: float,
    keys: np.ndarray,
    rows: np.ndarray,
    stack: np.ndarray,
    stack_keys: np.ndarray,
) -> None:
    x, y, z = load(packet, 0, 0), load(packet, 1, 0), load(packet, 2, 0)
    stack[0], top = root, 1
    store(stack_keys, 0, 0, _box_key(x, y, z, boxes, root, ball))
    while top:
        top -= 1
        node = np.uint64(stack[np.uint64(top)])
        wanted = precedes(load(stack_keys, top, 0), links[node, LEAST], keys, rows, len(keys) - 1)
        if not count(wanted):
            continue
        child = links[node, CHILD]
        if not child:
            for n in range(np.uint64(links[node, START]), np.uint64(links[node, END])):
                key = _key(x - points[n, 0], y - points[n, 1], z - points[n, 2], ball)
                if ball < 0:
                    offer(key, as_integer(points[n, 3]), keys, rows)
                else:
                    offer_row(key, as_integer(points[n, 3]), keys, rows)
            continue
        left, right = _box_key(x, y, z, boxes, child, ball), _box_key(x, y, z, boxes, child + 1, ball)
        # The queries that want this node vote on which child comes first. The lower row breaks a tie.
        votes = count(wanted & (right < left)) - count(wanted & (left < right)) if ball < 0 else 0
        swap = int(2 * votes + (links[child + 1, LEAST] < links[child, LEAST]) > 0)
        stack[np.uint64(top)], stack[np.uint64(top + 1)] = child + 1 - swap, child + swap
        store(stack_keys, top + 1 - swap, 0, left)
        store(stack_keys, top + swap, 0, right)
        top += 2


@jit
def _search_share(
    part: int,
    parts: int,
    points: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    queries: np.ndarray,
    offsets: np.ndarray,
    limit: float,
    blank: int,
    ball: float,
    index: np.ndarray,
    distance: np.ndarray,
) -> None:
    k, ball = index.shape[1], points.dtype.type(ball)
    keys, rows = np.empty((k, LANES), points.dtype), np.empty((k, LANES), type(as_integer(ball)))
    stack, stack_keys = np.empty(MAX_DEPTH, np.int64), np.empty((MAX_DEPTH, LANES), points.dtype)
    packet = np.empty((3, LANES), points.dtype)
    for cloud in range(len(offsets) - 1):
        end, start, filled = offsets[cloud + 1], links[cloud, START], links[cloud, END] > links[cloud, START]
        guess = blank
        for first in range(offsets[cloud], end, LANES):
            if not is_mine(first, part, parts):
                continue
            for lane in range(LANES):
                for axis in range(3):
                    packet[axis, lane] = queries[min(first + lane, end - 1), axis]
            for bound in (guess, blank):
                clear(keys, rows, limit, bound)
                if filled:
                    _walk(points, boxes, links, cloud, packet, ball, keys, rows, stack, stack_keys)
                last = largest(load(rows, k - 1, 0))
                if bound == blank or last < bound:
                    break
            finish(keys, rows, bound)
            if ball >= 0:
                # The next balls will likely fill up by about the same row. In a crowd that spares most of the tree.
                guess = min(2 * last - largest(load(rows, (k - 1) // 2, 0)) + 1, blank) if last < bound else blank
                padding = maximum(load(rows, 0, 0), start if filled else -1)
                for slot in range(k):
                    store(rows, slot, 0, maximum(load(rows, slot, 0), padding))
            for lane in range(min(LANES, end - first)):
                query = as_integer(queries[first + lane, 3])
                copy_lane(rows, lane, index, query)
                copy_lane(keys, lane, distance, query)


@Kernel
def search(
    parts: int,
    points: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    queries: np.ndarray,
    offsets: np.ndarray,
    limit: float,
    blank: int,
    ball: float,
    index: np.ndarray,
    distance: np.ndarray,
) -> None:
    """Fill index and distance for `queries`, the points of a tree. `limit` and `blank` are those of `clear`.

    `ball` is the squared radius of a ball query, or -1 for a search by distance.
    """
    for part in prange(parts):
        _search_share(
            np.int64(part), parts, points, boxes, links, queries, offsets, limit, blank, ball, index, distance
        )
