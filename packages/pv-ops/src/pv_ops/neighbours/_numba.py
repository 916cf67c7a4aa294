import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pv_ops._jit import empty
from pv_ops.neighbours._best import NO_ROW
from pv_ops.neighbours._brute import compare_all
from pv_ops.neighbours._scan import BLOCK, scan
from pv_ops.neighbours._search import search
from pv_ops.neighbours._tree import build
from pv_ops.neighbours.clouds import Clouds

_LEAF = 24
_SCAN_PER_SLOT = 128  # a ball query skips the tree if a query faces at most this many points for each of its k slots


def _outputs(query: Tensor, k: int, distances: int) -> tuple[Tensor, Tensor]:
    dtype = np.float64 if query.dtype == torch.float64 else np.float32
    return empty(len(query), k, dtype=np.int64), empty(len(query), distances, dtype=dtype)


def _search(
    points: Clouds, queries: Clouds, k: int, limit: float, blank: int, ball: float = -1.0
) -> tuple[Tensor, Tensor]:
    tree = build(*points, _LEAF)
    # The queries' tree only puts neighbours side by side.
    ordered = tree.points if all(map(torch.equal, points, queries)) else build(*queries, _LEAF).points
    out = _outputs(queries.pos, k, k if ball < 0 else 0)
    search(*tree, ordered, queries.offsets, limit, blank, ball, *out)
    return out


def knn(points: Clouds, queries: Clouds, k: int) -> tuple[Tensor, Tensor]:
    axes = points.pos.shape[1]
    if axes > 3:
        out = _outputs(queries.pos, k, k)
        compare_all(*points, *queries, *out)
        return out
    if axes < 3:
        points, queries = (Clouds(F.pad(pos, (0, 3 - axes)), offsets) for pos, offsets in (points, queries))
    return _search(points, queries, k, math.inf, NO_ROW)


def radius_search(points: Clouds, queries: Clouds, limit: float, k: int) -> tuple[Tensor, Tensor]:
    return _search(points, queries, k, limit, -1)


def ball_query(points: Clouds, queries: Clouds, limit: float, k: int) -> Tensor:
    pairs = int(points.offsets.diff() @ queries.offsets.diff())
    if pairs > _SCAN_PER_SLOT * k * len(queries.pos):
        return _search(points, queries, k, 0.0, NO_ROW, ball=limit)[0]
    index = empty(len(queries.pos), k, dtype=np.int64)
    scan(F.pad(points.pos.T, (0, BLOCK)), points.offsets, *queries, limit, index)
    return index
