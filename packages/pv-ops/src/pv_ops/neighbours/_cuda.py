import torch
import torch.nn.functional as F
from torch import Tensor

from pv_ops._gpu.kernel import Kernel
from pv_ops.neighbours.clouds import Clouds
from pv_ops.segment._cuda import segment_max

LANES = 32
NEAREST, RADIUS, BALL = range(3)

_curve, _arrange, _enclose, _walk, _compare_all = (
    Kernel(__file__, name) for name in ("curve", "arrange", "enclose", "search", "compare_all")
)


def _tree(pos: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor, int, int]:
    """The low corners, the high corners, and the numbers of points and of levels."""
    sizes, clouds = [len(pos)], len(offsets) - 1
    while sizes[-1] > LANES:
        sizes.append(-(-sizes[-1] // LANES))
    codes, bounds = offsets.new_empty(len(pos)), segment_max(torch.cat([pos, -pos], 1), offsets.int())
    _curve(len(pos), 1, pos, offsets, clouds, bounds, (63 - (clouds - 1).bit_length()) // 3, codes)
    lows, highs = pos.new_empty(sum(sizes), 4), pos.new_empty(sum(sizes[1:]), 4)
    _arrange(len(pos), 1, pos, codes.argsort(), lows)
    for level, size in enumerate(sizes[1:], 1):
        _enclose(size, 1, lows, highs, len(pos), level)
    return lows, highs, len(pos), len(sizes)


def _search(points: Clouds, queries: Clouds, k: int, mode: int, limit: float) -> tuple[Tensor, Tensor]:
    (pos, offsets), query, axes = points, queries.pos, points.pos.shape[1]
    index, distance = offsets.new_empty(len(query), k), pos.new_empty(len(query), 0 if mode == BALL else k)
    if axes < 3:
        pos, query = F.pad(pos, (0, 3 - axes)), F.pad(query, (0, 3 - axes))
    shared = query, queries.offsets, offsets, len(offsets) - 1, k, index, distance
    if axes > 3:
        _compare_all(len(query), LANES, *shared, pos.T, axes, len(pos))
    else:
        _walk(len(query), LANES, *shared, *_tree(pos.contiguous(), offsets), mode, limit)
    return index, distance


def knn(points: Clouds, queries: Clouds, k: int) -> tuple[Tensor, Tensor]:
    return _search(points, queries, k, NEAREST, 0.0)


def radius_search(points: Clouds, queries: Clouds, limit: float, k: int) -> tuple[Tensor, Tensor]:
    return _search(points, queries, k, RADIUS, limit)


def ball_query(points: Clouds, queries: Clouds, limit: float, k: int) -> Tensor:
    return _search(points, queries, k, BALL, limit)[0]
