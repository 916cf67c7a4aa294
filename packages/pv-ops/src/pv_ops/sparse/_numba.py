"""Geometry on an unbounded grid on the CPU, from sorted keys.

As windows go by in key order, so does each of their lines along z. A cursor per line therefore only ever moves
forward through the keys: no search, no hash table, and a cost that does not depend on how the voxels lie.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from pv_ops import _lanes
from pv_ops._jit import Kernel, as_array, empty, jit, share
from pv_ops._lanes import LANES
from pv_ops.sparse._keys import BITS, Layout

APART = 32  # int32 values between places that different threads write


@jit
def _bounds(coords: np.ndarray) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    low = high = coords[0, 0], coords[0, 1], coords[0, 2]
    for n in range(len(coords)):
        x, y, z = coords[n, 0], coords[n, 1], coords[n, 2]
        low = min(low[0], x), min(low[1], y), min(low[2], z)
        high = max(high[0], x), max(high[1], y), max(high[2], z)
    return low, high


@jit
def _pack(coords: np.ndarray, batch: np.ndarray, origin: tuple, shifts: tuple, keys: np.ndarray) -> None:
    for n in range(len(keys)):
        x, y = np.int64(coords[n, 0]) - origin[0], np.int64(coords[n, 1]) - origin[1]
        keys[n] = batch[n] << shifts[0] | x << shifts[1] | y << shifts[2] | np.int64(coords[n, 2]) - origin[2]


@jit
def _fields(key: int, shifts: tuple) -> tuple[int, int, int]:
    return (
        (key & (1 << shifts[0]) - 1) >> shifts[1],
        (key & (1 << shifts[1]) - 1) >> shifts[2],
        key & (1 << shifts[2]) - 1,
    )


@jit
def _divmod(value: int, stride: int) -> tuple[Any, Any]:
    """For a value that is not negative. Strides 1 and 2 need no division."""
    whole = value >> stride - 1 if stride <= 2 else np.int64(np.uint64(value) // np.uint64(stride))
    return whole, value - whole * stride


@jit
def _unpack(keys: np.ndarray, shifts: tuple, stride: int, origin: tuple, coords: np.ndarray) -> None:
    for n in range(len(keys)):
        for axis, value in enumerate(_fields(keys[n], shifts)):
            coords[n, axis] = _divmod(value, stride)[0] + origin[axis]


@jit
def _corners(keys: np.ndarray, shifts: tuple, size: int, stride: int, steps: tuple, out: np.ndarray) -> int:
    """List the windows over each key, with repeats, and count them. `steps` is range(0, size, stride)."""
    count, most = 0, len(steps)
    for n in range(len(keys)):
        x, y, z = _fields(keys[n], shifts)
        x, y, z = _divmod(x, stride)[1], _divmod(y, stride)[1], _divmod(z, stride)[1]
        depth = min(size, keys[n] - keys[n - 1]) if n else size  # the key before has listed those further down
        for i in range(most):
            for j in range(most):
                for k in range(most):
                    dx, dy, dz = x + steps[i], y + steps[j], z + steps[k]
                    out[np.uint64(count)] = keys[n] - (dx << shifts[1]) - (dy << shifts[2]) - dz
                    count += (dx < size) & (dy < size) & (dz < depth)
    return count


@jit
def _starts(keys: np.ndarray, out: np.ndarray) -> int:
    """List where each run of equal keys starts, then the end, and count the runs."""
    count, last = 0, -1
    for n in range(len(keys)):
        out[np.uint64(count)] = n
        count, last = count + (keys[n] != last), keys[n]
    out[count] = len(keys)
    return count


@Kernel
def _windows(
    parts: int,
    keys: np.ndarray,
    rows: np.ndarray,
    corners: np.ndarray,
    places: np.ndarray,
    lines: np.ndarray,
    depths: tuple,
    table: np.ndarray,
) -> None:
    # `keys` is one row, of which a cursor compares LANES at once.
    # `depths` is range(size) as a tuple, whose length the compiler knows. Nothing here branches on a neighbour.
    for part in prange(parts):
        start, end = share(len(corners), part, parts)
        cursors = np.empty(len(lines) + APART, np.uint64)
        for line in range(len(lines)):
            cursors[line] = 0
        for m in range(start, end):
            corner, place = corners[m], np.uint32(places[m])
            for line in range(len(depths) * len(depths)):
                key, at = corner + lines[line], cursors[line]
                passed = np.uint64(LANES)
                while passed == np.uint64(LANES):
                    passed = np.uint64(_lanes.count(_lanes.load(keys, 0, at) < key))
                    at += passed
                cursors[line] = at
                for z in range(len(depths)):
                    # A sign bit, because the compiler would turn a comparison into a branch.
                    absent = np.int64(np.uint64(key + z) - np.uint64(keys[0, at])) >> 63
                    table[place, line * len(depths) + z] = rows[at] | absent
                    at += np.uint64(1 + absent)


@Kernel
def _barycentres(
    parts: int,
    pos: np.ndarray,
    coords: np.ndarray,
    order: np.ndarray,
    offsets: np.ndarray,
    centres: np.ndarray,
    cells: np.ndarray,
    cell: np.ndarray,
) -> None:
    for part in prange(parts):
        start, end = share(len(centres), part, parts)
        for v in range(start, end):
            first, count = order[offsets[v]], offsets[v + 1] - offsets[v]
            x0, y0, z0 = np.float64(pos[first, 0]), np.float64(pos[first, 1]), np.float64(pos[first, 2])
            x = y = z = 0.0
            for i in range(offsets[v], offsets[v + 1]):
                n = np.uint64(order[np.uint64(i)])
                x, y, z, cell[n] = x + (pos[n, 0] - x0), y + (pos[n, 1] - y0), z + (pos[n, 2] - z0), v
            centres[v, 0], centres[v, 1], centres[v, 2] = x0 + x / count, y0 + y / count, z0 + z / count
            cells[v, 0], cells[v, 1], cells[v, 2] = coords[first, 0], coords[first, 1], coords[first, 2]


@Kernel
def _transpose(parts: int, table: np.ndarray, rows: int, back: np.ndarray) -> None:
    taps = table.shape[1]
    for part in prange(parts):
        start, end = share(len(table), part, parts)
        spare = rows * taps + np.int64(part) * APART  # takes the absent entries, which saves a branch
        for m in range(start, end):
            for k in range(taps):
                n = np.int64(np.uint32(table[m, k]))
                back[np.uint64(spare + (n * taps + k - spare & n - rows >> 63))] = m


def _argsort(keys: np.ndarray, bits: int) -> np.ndarray:
    """Sort keys in place, stably, and return where each came from.

    NumPy sorts values several times faster than indices, so each key takes its index along in its low bits.
    """
    if (keys[1:] >= keys[:-1]).all():
        return np.arange(len(keys))
    spare = len(keys).bit_length()
    if bits > (room := 63 - spare):
        order = _argsort(keys & (1 << room) - 1, room)
        order = order[_argsort(keys[order] >> room, bits - room)]
        keys[:] = keys[order]
        return order
    order = np.arange(len(keys))
    keys <<= spare
    keys |= order
    keys.sort()
    np.bitwise_and(keys, (1 << spare) - 1, out=order)
    keys >>= spare
    return order


def _sort(coords: Tensor, batch: Tensor, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    keys = np.empty(len(coords), np.int64)
    _pack(as_array(coords), as_array(batch), layout.origin, layout.shifts, keys)
    return keys, _argsort(keys, layout.bits)


def _sort_without_keys(coords: Tensor, batch: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """As `_sort`, a column at a time, for cells too far apart to pack. Ranks stand in for the keys."""
    columns = [column.long().numpy() for column in (*coords.unbind(1)[::-1], batch)]
    order, new = np.arange(len(batch)), np.zeros(len(batch), bool)
    for column in columns:
        keys = column[order] - column.min()
        order = order[_argsort(keys, int(keys.max()).bit_length())]
    for column in columns:
        new[1:] |= np.diff(column[order]) != 0
    return new.cumsum(), order


def _runs(keys: np.ndarray) -> np.ndarray:
    offsets = np.empty(len(keys) + 1, np.int64)
    return offsets[: _starts(keys, offsets) + 1]


def bounds(coords: Tensor) -> tuple[tuple[float, ...], tuple[float, ...]]:
    return _bounds(as_array(coords))


def grid_subsample(pos: Tensor, coords: Tensor, batch: Tensor, layout: Layout) -> tuple[Tensor, ...]:
    keys, order = _sort(coords, batch, layout) if layout.bits <= BITS else _sort_without_keys(coords, batch)
    points, offsets = as_array(pos), _runs(keys)
    centres, cell = np.empty((len(offsets) - 1, 3), points.dtype), np.empty_like(order)
    cells = np.empty(centres.shape, np.int64)
    _barycentres(points, coords, order, offsets, centres, cells, cell)
    clouds = batch.numpy()[offsets[:-1]]  # batch is sorted, so order moves no point out of its cloud
    return tuple(map(torch.from_numpy, (centres, clouds, cells, cell, order, offsets)))


def sort(coords: Tensor, batch: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    keys, order = _sort(coords, batch, layout)
    return torch.from_numpy(keys), torch.from_numpy(order.astype(np.int32))


def corners(keys: Tensor, layout: Layout, size: int, stride: int) -> Tensor:
    steps = tuple(range(0, size, stride))
    every = np.empty(len(keys) * len(steps) ** 3 + 1, np.int64)
    every = every[: _corners(keys.numpy(), layout.shifts, size, stride, steps, every)]
    every.sort()
    return torch.from_numpy(every[_runs(every)[:-1]])


def windows(keys: Tensor, rows: Tensor, corners: Tensor, places: Tensor, layout: Layout, size: int) -> Tensor:
    table = empty(len(corners), size**3, dtype=np.int32)
    lines = np.array([layout.step(x, y, 0) for x in range(size) for y in range(size)])
    stop = np.full(LANES, 2**BITS)  # above every key, so that no cursor leaves the array
    padded = np.concatenate([keys.numpy(), stop])[None], np.append(rows.numpy(), np.int32(-1))
    _windows(*padded, corners, places, lines, tuple(range(size)), table)
    return table


def unpack(keys: Tensor, shifts: tuple[int, ...], stride: int, origin: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    coords = empty(len(keys), 3, dtype=np.int64)
    _unpack(keys.numpy(), shifts, stride, origin, coords.numpy())
    return coords, keys >> shifts[0]


def transposed_map(table: Tensor, rows: int) -> Tensor:
    """Entries of the int32 table outside [0, rows) count as absent."""
    size = rows * table.shape[1]
    back = empty(size + APART * torch.get_num_threads(), dtype=np.int32).fill_(-1)
    _transpose(table, rows, back)
    return back[:size].view(rows, table.shape[1])
