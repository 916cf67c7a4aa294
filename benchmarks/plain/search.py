"""Neighbours and samples, on channels-first clouds of equal size."""

import numpy as np
import torch

from pv_ops.profiling import reports

TREE_POINTS = 64  # from here on, pykdtree beats brute force


@reports("irregular")
def gather(feat, index):
    """(B, C, ...) from feat (B, C, N) and index (B, ...)."""
    flat = index.flatten(1)[:, None].expand(-1, feat.shape[1], -1)
    return feat.gather(2, flat).unflatten(2, index.shape[1:])


@reports("irregular")
@torch.no_grad()
def knn(pos, query, k):
    """Index (B, M, k), nearest first, and squared distances, from pos (B, D, N) and query (B, D, M)."""
    if pos.shape[1] > 3:
        squares = torch.baddbmm(pos.square().sum(1)[:, None], query.mT, pos, alpha=-2)
        squares, index = squares.topk(k, largest=False)
        return index, squares + query.square().sum(1)[:, :, None]
    if pos.shape[2] < TREE_POINTS or not pos.is_cpu:
        return _squares(pos, query).topk(k, largest=False)[::-1]
    from pykdtree.kdtree import KDTree

    points, queries = (side.mT.contiguous().numpy() for side in (pos, query))
    found = [KDTree(xyz).query(at, k, sqr_dists=True) for xyz, at in zip(points, queries, strict=True)]
    squares, index = (np.stack(part).reshape(len(pos), -1, k) for part in zip(*found, strict=True))
    return torch.from_numpy(index.astype(np.int64)), torch.from_numpy(squares)


@reports("irregular")
def three_nearest(pos, query):
    """As `knn`. Ties, which lidar's rounded coordinates bring about, go to the lower index, as published."""
    index, squares = knn(pos, query, 4)
    tied = (squares[..., 2] == squares[..., 3]) & (squares[..., 0] > 0)  # on a centre, the others weigh nothing
    cloud, row = tied.nonzero(as_tuple=True)
    index[cloud, row] = _squares(pos[cloud], query[cloud, :, row, None])[:, 0].argsort(stable=True)[:, :4]
    return index[..., :3], squares[..., :3]


@reports("irregular")
@torch.no_grad()
def ball_query(pos, query, radius, k):
    """(B, M, k): the first k points within the radius. Spare slots repeat the first."""
    limit, ranks = pos.new_tensor(radius).square(), torch.arange(1, k + 1, dtype=torch.int32, device=pos.device)
    found = []
    for points, queries in zip(pos.split(1), query.split(1), strict=True):
        hits = (_squares(points, queries) < limit).cumsum(2, dtype=torch.int32)
        found.append(torch.searchsorted(hits, ranks.repeat(*hits.shape[:2], 1)))
    index = torch.cat(found)
    return index.where(index < pos.shape[2], index[..., :1])


@reports("irregular")
@torch.no_grad()
def furthest(pos, count):
    """(B, count), starting at point 0, which repeats once all distinct points are taken."""
    index = pos.new_zeros(len(pos), count, dtype=torch.int64)
    nearest = torch.full_like(pos[:, 0], torch.inf)
    for step in range(1, count):
        last = pos.gather(2, index[:, None, step - 1 : step].expand(-1, 3, -1))
        nearest = nearest.minimum(_squares(pos, last)[:, 0])
        index[:, step] = nearest.argmax(1)
    return index


def _squares(pos, query):
    """(B, M, N), from differences."""
    first, *others = (
        (a[:, None] - b[:, :, None]).square_() for a, b in zip(pos.unbind(1), query.unbind(1), strict=True)
    )
    for other in others:
        first += other
    return first
