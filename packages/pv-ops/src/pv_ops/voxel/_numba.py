from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from pv_ops._jit import Kernel, as_array, empty, jit, share


@jit
def _centre(pos: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    out = np.empty(pos.shape, np.float32)
    for cloud in range(len(offsets) - 1):
        start, end = offsets[cloud], offsets[cloud + 1]
        own, x, y, z = pos[start:end], 0.0, 0.0, 0.0
        for n in range(len(own)):
            x, y, z = x + own[n, 0], y + own[n, 1], z + own[n, 2]
        mean, centred = (np.float32(x / len(own)), np.float32(y / len(own)), np.float32(z / len(own))), out[start:end]
        for n in range(len(own)):
            for axis in range(3):
                centred[n, axis] = own[n, axis] - mean[axis]
    return out


@jit
def _fit(centred: np.ndarray, distance: np.ndarray, offsets: np.ndarray) -> None:
    for cloud in range(len(offsets) - 1):
        start, end = offsets[cloud], offsets[cloud + 1]
        own, radius = centred[start:end].reshape(-1), np.float32(0)
        for value in distance[start:end]:
            radius = max(radius, value)
        for i in range(len(own)):
            own[i] = own[i] / np.float32(2 * radius if radius > 0 else 2) + np.float32(0.5)


@jit
def _axis(unit: np.float32, resolution: int) -> tuple[int, int, int, np.float32]:
    """Along one axis: the nearest cell, the cell below, the step to the cell above, and its weight."""
    q = unit * np.float32(resolution)
    q = min(q, np.float32(resolution - 1)) if q > 0 else np.float32(0)
    above = q - np.floor(q)
    return int(np.rint(q)), int(q), int(above > 0), above


@Kernel
def _locate(
    parts: int,
    unit: np.ndarray,
    batch: np.ndarray,
    r: int,
    nearest: np.ndarray,
    corners: np.ndarray,
    weights: np.ndarray,
) -> None:
    one = np.float32(1)
    for part in prange(parts):
        start, end = share(len(unit), part, parts)
        for n in range(start, end):
            x, x0, dx, tx = _axis(unit[n, 0], r)
            y, y0, dy, ty = _axis(unit[n, 1], r)
            z, z0, dz, tz = _axis(unit[n, 2], r)
            nearest[n, 0] = ((batch[n] * r + x) * r + y) * r + z
            for corner in range(8):
                i, j, k = corner >> 2, corner >> 1 & 1, corner & 1
                corners[n, corner] = ((batch[n] * r + x0 + i * dx) * r + y0 + j * dy) * r + z0 + k * dz
                weights[n, corner] = (tx if i else one - tx) * (ty if j else one - ty) * (tz if k else one - tz)


@jit
def _split(key: np.int32, r: int) -> tuple[int, int, int, int]:
    line, z = divmod(np.uint32(key), np.uint32(r))
    plane, y = divmod(np.uint32(line), np.uint32(r))
    cloud, x = divmod(np.uint32(plane), np.uint32(r))
    return int(cloud), int(x), int(y), int(z)


@jit
def _merge(marks: np.ndarray, others: np.ndarray) -> None:
    for i in range(len(marks)):
        marks[i] |= others[i]


@jit
def _cover(keys: np.ndarray, reach: int, rows: np.ndarray) -> np.ndarray:
    r, flat = rows.shape[1], rows.reshape(-1)
    marks, reach = np.zeros((len(flat) + 7) // 8 * 8, np.uint8), min(reach, r - 1)
    for key in keys:
        if np.uint32(key) < len(flat):
            marks[np.uint32(key)] = 1
            for k in range(1, reach + 1):
                z = np.int64(np.uint32(key) % np.uint32(r))
                marks[np.uint64(key - min(k, z))] = marks[np.uint64(key + min(k, r - 1 - z))] = 1
    for step in r, r * r:  # along y, then x
        for _ in range(reach):
            before = marks.copy()
            for low in range(0, len(flat), r * step):
                high = low + r * step
                _merge(marks[low : high - step], before[low + step : high])
                _merge(marks[low + step : high], before[low : high - step])
    flat[:] = -1
    found, count = np.empty(min(len(flat), len(keys) * min(2 * reach + 1, r) ** 3) + 1, np.int32), 0
    for word, eight in enumerate(marks.view(np.int64)):
        if eight:  # most are empty
            for key in range(8 * word, 8 * word + 8):
                found[np.uint64(count)] = key
                count += marks[np.uint64(key)]
    for row in range(count):
        flat[np.uint32(found[row])] = row
    return found[:count].copy()


@Kernel
def _kernel_map(
    parts: int, rows: np.ndarray, keys: np.ndarray, reach: int, steps: np.ndarray, table: np.ndarray
) -> None:
    r, flat = rows.shape[1], rows.reshape(-1)
    for part in prange(parts):
        start, end = share(len(keys), part, parts)
        for m in range(start, end):
            if np.uint32(keys[m]) >= len(flat):
                for tap in range(len(steps)):
                    table[m, tap] = -1
                continue
            _, x, y, z = _split(keys[m], r)
            if reach <= min(x, y, z) and max(x, y, z) < r - reach:  # away from the faces, as most are
                for tap in range(len(steps)):
                    table[m, tap] = flat[np.uint32(keys[m] + steps[tap])]
                continue
            tap = 0
            for i in range(-reach, reach + 1):
                for j in range(-reach, reach + 1):
                    for k in range(-reach, reach + 1):
                        inside = 0 <= x + i < r and 0 <= y + j < r and 0 <= z + k < r
                        table[m, tap] = flat[keys[m] + steps[tap]] if inside else -1
                        tap += 1


def to_unit_cube(pos: Tensor, offsets: Tensor, normalize: bool) -> Tensor:
    centred = torch.from_numpy(_centre(as_array(pos), as_array(offsets)))
    if not normalize:
        return centred.add_(1).div_(2)
    # torch's own norm: a last bit rounded otherwise could move a point to the next voxel.
    _fit(centred.numpy(), centred.norm(dim=1).numpy(), as_array(offsets))
    return centred


def locate(unit: Tensor, batch: Tensor, resolution: int) -> tuple[Tensor, Tensor, Tensor]:
    n = len(unit)
    tables = empty(n, 1, dtype=np.int32), empty(n, 8, dtype=np.int32), empty(n, 8)
    _locate(unit, batch, resolution, *tables)
    return tables


def cover(keys: Tensor, clouds: int, resolution: int, reach: int, room: int | None) -> tuple[Tensor, Tensor]:
    rows = empty(clouds, resolution, resolution, resolution, dtype=np.int32)
    found = torch.from_numpy(_cover(as_array(keys), reach, rows.numpy()))
    return found if room is None else F.pad(found, (0, room - len(found)), value=rows.numel()), rows


def kernel_map(rows: Tensor, keys: Tensor, size: int) -> Tensor:
    table = empty(len(keys), size**3, dtype=np.int32)
    _kernel_map(rows, keys, size // 2, _steps(size, rows.shape[1]), table)
    return table


@cache
def _steps(size: int, r: int) -> np.ndarray:
    """How each tap changes a key."""
    axis = np.arange(size) - size // 2
    return ((axis[:, None, None] * r + axis[:, None]) * r + axis).ravel()
