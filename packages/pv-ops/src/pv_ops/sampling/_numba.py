"""Furthest point sampling on a k-d tree.

Each node knows its point that is furthest from those taken. A new pick can change only the nodes whose box is nearer
to it than that, so most steps touch a few leaves.
"""

from typing import Any

import numpy as np
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from pv_ops._jit import Kernel, empty, inline, jit
from pv_ops._lanes import LANES, as_integer, lane_numbers, largest, load, minimum, splat, store, where
from pv_ops.neighbours._tree import CHILD, END, HIGH, LOW, START, build, share_by_size
from pv_ops.neighbours.clouds import Clouds

_LEAF = 128
_NEAREST = 3  # the row of `columns`, after x, y and z, with each point's squared distance to those taken


@inline
def _box_distance(boxes: np.ndarray, node: int, x: float, y: float, z: float) -> float:
    x -= min(max(x, boxes[node, LOW]), boxes[node, HIGH])
    y -= min(max(y, boxes[node, LOW + 1]), boxes[node, HIGH + 1])
    z -= min(max(z, boxes[node, LOW + 2]), boxes[node, HIGH + 2])
    return x * x + y * y + z * z


@inline
def _update_leaf(columns: np.ndarray, start: int, end: int, x: float, y: float, z: float) -> tuple[Any, Any]:
    """Bring a leaf's distances up to date. Returns the largest, and the first point that has it."""
    best, best_left = splat(columns.dtype.type(-2)), splat(np.int32(0))
    left = splat(np.int32(end - start)) - lane_numbers()  # how far each lane is from the end
    for n in range(start, end, LANES):
        dx, dy, dz = load(columns, 0, n) - x, load(columns, 1, n) - y, load(columns, 2, n) - z
        # Lanes past the end update the next leaf's points, which is early but right.
        nearest = minimum(dx * dx + dy * dy + dz * dz, load(columns, _NEAREST, n))
        store(columns, _NEAREST, n, nearest)
        nearest = where(left > 0, nearest, -2)
        best_left = where(nearest > best, left, best_left)
        best = where(nearest > best, nearest, best)
        left = left - LANES
    most = largest(best)
    return most, end - largest(where(best == most, best_left, 0))


@jit
def _sample_cloud(
    points: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    root: int,
    reach: np.ndarray,
    furthest: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each node, `furthest` is the place of its furthest point, and `reach` that point's squared distance."""
    base, size = links[root, START], links[root, END] - links[root, START]
    columns, queue = np.zeros((4, size + LANES), points.dtype), np.empty(2 * size, np.uint64)
    pick = base
    for n in range(size):
        for axis in range(3):
            columns[axis, n] = points[base + n, axis]
        columns[_NEAREST, n] = np.inf
        if as_integer(points[base + n, 3]) == base:
            pick = base + n
    for step in range(len(out)):
        out[step] = as_integer(points[pick, 3])
        x, y, z = points[pick, 0], points[pick, 1], points[pick, 2]
        columns[_NEAREST, pick - base] = -1  # below any distance, so it is not taken again
        queue[0], done, queued = root, 0, 1
        while done < queued:
            child = links[queue[done], CHILD]
            done += 1
            if child:
                for side in range(2):
                    node = np.uint64(child + side)
                    near = _box_distance(boxes, node, x, y, z) < reach[node]
                    queue[queued] = node
                    queued += (step == 0) | near | (furthest[node] == pick)
        for place in range(queued - 1, -1, -1):  # children before their parents
            node = queue[place]
            child = links[node, CHILD]
            if child:
                a, b = np.uint64(child), np.uint64(child + 1)
                second = reach[b] > reach[a]
                if reach[b] == reach[a]:
                    second = as_integer(points[furthest[b], 3]) < as_integer(points[furthest[a], 3])
                winner = np.uint64(child + second)
                reach[node], furthest[node] = reach[winner], furthest[winner]
            else:
                reach[node], n = _update_leaf(columns, links[node, START] - base, links[node, END] - base, x, y, z)
                furthest[node] = base + n
        pick = furthest[root]


@Kernel
def _sample(
    parts: int,
    points: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    reach: np.ndarray,
    furthest: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    for part in prange(parts):
        first, last = share_by_size(offsets, part, parts)
        for cloud in range(first, last):
            if offsets[cloud + 1] > offsets[cloud]:
                _sample_cloud(points, boxes, links, cloud, reach, furthest, out[offsets[cloud] : offsets[cloud + 1]])


def furthest_point_sample(points: Clouds, counts: Tensor) -> Tensor:
    tree, offsets = build(*points, _LEAF), F.pad(counts.cumsum(0), (1, 0))
    reach, furthest = np.empty(len(tree.links), tree.points.dtype), np.empty(len(tree.links), np.int64)
    out = empty(int(offsets[-1]), dtype=np.int64)
    _sample(*tree, reach, furthest, offsets, out)
    return out
