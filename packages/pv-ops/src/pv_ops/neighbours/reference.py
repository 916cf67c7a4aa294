"""Neighbour searches in plain PyTorch, by measuring every pair within a cloud. Clouds of like size go together."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pv_ops.neighbours.clouds import Clouds

PAIRS, GPU_PAIRS = 2**22, 2**26  # measured at a time, or those of one query if they are more


class _Block(NamedTuple):
    """Q queries from each of G clouds. A cloud with fewer repeats its last."""

    rows: Tensor  # (G, Q) of the queries
    start: Tensor  # (G, 1, 1): the first row of each cloud
    size: Tensor  # (G, 1, 1)
    squared: Tensor  # (G, Q, P): distances to all the points of the cloud, then inf


def squared_difference(a: Tensor, b: Tensor) -> Tensor:
    """(a - b)^2 with the same bits, in one pass."""
    a, b = torch.broadcast_tensors(a, b)
    return F.mse_loss(a, b, reduction="none")


def squared_distance(a: Tensor, b: Tensor) -> Tensor:
    """Between a (D, ...) and b (D, ...), which broadcast. From differences, which keep their precision far from 0."""
    total = squared_difference(a[0], b[0])
    for x, y in zip(a[1:], b[1:], strict=True):
        total += squared_difference(x, y)
    return total


def _groups(sizes: list[int], counts: list[int], pairs: int) -> Iterator[tuple[list[int], int, int]]:
    """Clouds to measure together, and the most points and queries among them. Skips those without either."""
    alike = defaultdict(list)
    for cloud, (size, count) in enumerate(zip(sizes, counts, strict=True)):
        if size and count:  # by half octaves, so that padding at most doubles the pairs
            alike[(size**2).bit_length(), (count**2).bit_length()].append(cloud)
    for clouds in alike.values():
        step = max(pairs // (max(sizes[c] for c in clouds) * max(counts[c] for c in clouds)), 1)
        for first in range(0, len(clouds), step):
            some = clouds[first : first + step]
            yield some, max(sizes[c] for c in some), max(counts[c] for c in some)


def _blocks(points: Clouds, queries: Clouds) -> Iterator[_Block]:
    pairs, device = PAIRS if points.pos.is_cpu else GPU_PAIRS, points.pos.device
    ranges = torch.stack([points.offsets[:-1], points.offsets.diff(), queries.offsets[:-1], queries.offsets.diff()])
    sizes, counts = ranges[1::2].tolist()
    for clouds, width, height in _groups(sizes, counts, pairs):
        start, size, query_start, count = ranges[:, clouds, None]
        columns = torch.arange(width, device=device)
        padded = points.pos.T[:, start + columns.minimum(size - 1)].where(columns < size, torch.inf).contiguous()
        every = query_start + torch.arange(height, device=device).minimum(count - 1)
        for rows in every.split(max(pairs // (len(clouds) * width), 1), 1):
            asking = queries.pos.T[:, rows].contiguous()
            yield _Block(rows, start[:, None], size[:, None], squared_distance(asking[..., None], padded[:, :, None]))


def _smallest(squared: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Values and columns as from `topk`, which by itself breaks ties in no set order."""
    width = squared.shape[-1]
    values, chosen = squared.topk(min(k + 1, width), largest=False)
    chosen = chosen[..., :k]
    # Only a tie for the last place can have let in a wrong column.
    if k < width and len((tied := (values[..., k - 1] == values[..., k]).nonzero(as_tuple=True))[0]):
        again, kth = squared[tied], values[tied][:, k:]
        columns = torch.arange(width, dtype=torch.int32, device=squared.device)
        rank = torch.where(again < kth, -1, columns.where(again == kth, width))
        chosen[tied] = rank.topk(k, largest=False).indices
    chosen = chosen.sort().values
    values, order = squared.gather(-1, chosen).sort(stable=True)
    return values, chosen.gather(-1, order)


def _nearest(points: Clouds, queries: Clouds, k: int) -> tuple[Tensor, Tensor]:
    index = points.offsets.new_full((len(queries.pos), k), -1)
    squared = points.pos.new_full(index.shape, torch.inf)
    for rows, start, size, block in _blocks(points, queries):
        found = min(k, block.shape[2])
        values, columns = _smallest(block, found)
        index[rows, :found], squared[rows, :found] = (start + columns).where(columns < size, -1), values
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
    for rows, start, _, block in _blocks(points, queries):
        width = block.shape[2]
        columns = torch.arange(width, dtype=torch.int32, device=block.device)
        hits = columns.where(block < limit, width).topk(min(k, width), largest=False).values
        hits = F.pad(hits, (0, k - hits.shape[2]), value=width)
        index[rows] = start + hits.where(hits < width, hits[..., :1] % width)  # the first hit, or else column 0
    return index
