"""Geometry on an unbounded grid in plain PyTorch. A window is named by its corner: the key under its first tap."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from pv_ops._blocks import join, split, widen
from pv_ops.segment.reference import segment_sum
from pv_ops.sparse._keys import Layout


def bounds(coords: Tensor) -> tuple[list[float], list[float]]:
    return coords.amin(0).tolist(), coords.amax(0).tolist()


def grid_subsample(pos: Tensor, coords: Tensor, batch: Tensor, layout: Layout) -> tuple[Tensor, ...]:
    coords, order = coords.long(), torch.arange(len(pos), device=pos.device)
    for column in (*coords.unbind(1)[::-1], batch):  # needs no keys, and so has no limit on extent
        order = order[column[order].argsort(stable=True)]
    new = F.pad(torch.column_stack([batch, coords])[order].diff(dim=0).any(1), (1, 0), value=True)[: len(pos)]
    offsets = F.pad(new.nonzero()[:, 0], (0, 1), value=len(pos))
    first, cell = order[offsets[:-1]], torch.empty_like(order).scatter_(0, order, new.cumsum(0) - 1)
    # Measured from a cell's first point, sums of map coordinates lose nothing.
    anchors = widen(pos[first])
    centres = anchors + segment_sum((pos - anchors[cell])[order], offsets, True)
    return centres, batch[first], coords[first], cell, order, offsets


def sort(coords: Tensor, batch: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    x, y, z = (coords - batch.new_tensor(layout.origin)).unbind(1)
    keys, rows = (batch << layout.shifts[0] | x << layout.shifts[1] | y << layout.shifts[2] | z).sort()
    return keys, rows.int()


def corners(keys: Tensor, layout: Layout, size: int, stride: int) -> Tensor:
    taps, found = _taps(keys, layout, size), []
    for (some,) in split(3 * len(keys) * len(taps), keys):
        every = (some[:, None] - taps).flatten()
        found.append(every[(_fields(every, layout.shifts) % stride == 0).all(1)])
    return join(found).unique()


def windows(keys: Tensor, rows: Tensor, corners: Tensor, places: Tensor, layout: Layout, size: int) -> Tensor:
    taps = _taps(keys, layout, size)
    table = rows.new_empty(len(corners), len(taps))
    for some, targets in split(table.numel(), corners, places.long()):
        wanted = some[:, None] + taps
        found = torch.searchsorted(keys, wanted).clamp_max_(len(keys) - 1)
        table.index_copy_(0, targets, rows[found].where(keys[found] == wanted, -1))
    return table


def unpack(keys: Tensor, shifts: tuple[int, ...], stride: int, origin: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    return _fields(keys, shifts) // stride + keys.new_tensor(origin), keys >> shifts[0]


def transposed_map(table: Tensor, rows: int) -> Tensor:
    outputs = torch.arange(len(table), dtype=torch.int32, device=table.device)[:, None].expand_as(table)
    back = table.new_full((rows + 1, table.shape[1]), -1)  # a spare last row stands for -1
    return back.scatter_(0, table.long() % (rows + 1), outputs)[:rows]


def _taps(keys: Tensor, layout: Layout, size: int) -> Tensor:
    return keys.new_tensor([layout.step(*tap) for tap in product(range(size), repeat=3)])


def _fields(keys: Tensor, shifts: tuple[int, ...]) -> Tensor:
    return (keys[:, None] & (1 << keys.new_tensor(shifts)) - 1) >> keys.new_tensor([*shifts[1:], 0])
