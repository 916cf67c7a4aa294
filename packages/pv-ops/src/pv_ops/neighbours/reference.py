"""Neighbour searches in plain PyTorch, by measuring every pair within a cloud."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor

from pv_ops.neighbours.clouds import Clouds

PAIRS = 2**22  # measured at a time, or those of one query if they are more


def squared_distance(a: Tensor, b: Tensor) -> Tensor:
    """Between a (D, ...) and b (D, ...), which broadcast. From differences, which keep their precision far from 0."""
    total = (a[0] - b[0]).square_()
    for x, y in zip(a[1:], b[1:], strict=True):
        total += (x - y).square_()
    return total


def _blocks(points: Clouds, queries: Clouds) -> Iterator[tuple[slice, int, Tensor]]:
    """Some queries, the first row of their cloud, and their squared distances to all of it. Skips empty clouds."""
    ranges = zip(pairwise(points.offsets.tolist()), pairwise(queries.offsets.tolist()), strict=True)
    for (start, end), (query_start, query_end) in ranges:
        if end > start:
            columns, step = points.pos[start:end].T.contiguous(), max(PAIRS // (end - start), 1)
            for first in range(query_start, query_end, step):
                some = slice(first, min(first + step, query_end))
                yield some, start, squared_distance(queries.pos[some].T[:, :, None], columns[:, None])


def _smallest(squared: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Values and columns as from `topk`, which by itself breaks ties in no set order."""
    size = squared.shape[1]
    columns = torch.arange(size, dtype=torch.int32, device=squared.device)
    kth = squared.topk(k, largest=False).values[:, -1:]
    rank = torch.where(squared < kth, columns - size, columns.where(squared == kth, size))
    chosen = rank.topk(k, largest=False).indices
    values, order = squared.gather(1, chosen).sort(stable=True)
    return values, chosen.gather(1, order)


def _nearest(points: Clouds, queries: Clouds, k: int) -> tuple[Tensor, Tensor]:
    index = points.offsets.new_full((len(queries.pos), k), -1)
    squared = points.pos.new_full(index.shape, torch.inf)
    for some, start, block in _blocks(points, queries):
        found = min(k, block.shape[1])
        values, columns = _smallest(block, found)
        index[some, :found], squared[some, :found] = start + columns, values
    return index, squared


def knn(points: Clouds, queries: Clouds, k: int) -> tuple[Tensor, Tensor]:
    index, squared = _nearest(points, queries, k)
    return index, squared.sqrt()


def radius_search(points: Clouds, queries: Clouds, limit: float, k: int) -> tuple[Tensor, Tensor]:
    index, squared = _nearest(points, queries, k)
    inside = squared < limit
    return index.where(inside, -1), squared.sqrt().where(inside, torch.inf)


def ball_query(points: Clouds, queries: Clouds, limit: float, k: int) -> Tensor:
    index = points.offsets.new_full((len(queries.pos), k), -1)
    for some, start, block in _blocks(points, queries):
        size = block.shape[1]
        columns = torch.arange(size, dtype=torch.int32, device=block.device)
        hits = columns.where(block < limit, size).topk(min(k, size), largest=False).values
        padding = hits[:, :1] % size  # the first hit, or else column 0
        index[some] = start + padding
        index[some, : hits.shape[1]] = start + hits.where(hits < size, padding)
    return index
