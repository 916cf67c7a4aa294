from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from pv_ops._jit import Kernel, as_array, claim, empty, inline, jit, make_queues
from pv_ops._vector import LANES, lane_sum, load, multiply_add, splat, store, where_positive
from pv_ops.kernel_points._sums import Lists, collect, workspace

CHUNK = 128  # rows that a thread takes at a time; each chunk has a partial sum of the weight's gradient
_NONE = np.empty((0, 0), np.float32)


@inline
def _chunk(number: int, rows: int) -> range:
    return range(number * CHUNK, min((number + 1) * CHUNK, rows))


@inline
def _open_gate(density: np.ndarray, m: int, gate: np.ndarray, factor: np.ndarray) -> None:
    size = gate.shape[1]
    hidden, opening = load(gate, size, 0), load(gate, 2 * size + 1, 0)
    for k in range(size):
        hidden = multiply_add(load(gate, k, 0), splat(density[m, k]), hidden)
    store(factor, 0, 0, where_positive(hidden, hidden, hidden * 0))
    for k in range(size):
        opening = multiply_add(load(gate, size + 1 + k, 0), splat(factor[0, k]), opening)
    store(factor, 0, 0, opening)
    for k in range(size):
        factor[0, k] = 0.5 + 0.5 / (1 + np.exp(-factor[0, k]))


@jit
def _forward_share(
    lists: Lists,
    feat: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    gate: np.ndarray,
    slope: float,
    out: np.ndarray,
    density: np.ndarray,
    queues: np.ndarray,
    part: int,
) -> None:
    work, factor = workspace(lists, feat.shape[1]), np.ones((1, LANES), np.float32)
    sums, plain = work[0], factor[:0]
    while True:
        chunk = claim(queues, part)
        if chunk < 0:
            return
        for m in _chunk(chunk, len(lists.centres)):
            total = collect(lists, m, feat, 1, plain, work)
            if len(gate):
                store(density, m, 0, total * (1 / max(lists.longest, 1)))
                _open_gate(density, m, gate, factor)
            for c in range(0, feat.shape[1], LANES):
                if len(weight):
                    value = load(bias, 0, c)
                    for k in range(lists.size):
                        value = multiply_add(load(weight, k, c) * factor[0, np.uint64(k)], load(sums, k, c), value)
                    store(out, m, c, where_positive(value, value, value * slope))
                else:
                    for k in range(lists.size):
                        store(out, m * lists.size + k, c, load(sums, k, c))


@jit
def _backward_share(
    lists: Lists,
    grad: np.ndarray,
    step: int,
    factor: np.ndarray,
    feat: np.ndarray,
    weight: np.ndarray,
    for_feat: np.ndarray,
    for_weight: np.ndarray,
    queues: np.ndarray,
    part: int,
) -> None:
    work = workspace(lists, grad.shape[1])
    sums, partial = work[0], np.empty_like(work[0])
    while True:
        chunk = claim(queues, part)
        if chunk < 0:
            return
        partial[:] = 0
        for n in _chunk(chunk, len(lists.centres)):
            collect(lists, n, grad, step, factor, work)
            for c in range(0, grad.shape[1], LANES):
                value = splat(0)
                for k in range(lists.size):
                    value = multiply_add(load(weight, k, c), load(sums, k, c), value)
                store(for_feat, n, c, value)
                for k in range(lists.size if len(feat) else 0):
                    store(partial, k, c, multiply_add(load(feat, n, c), load(sums, k, c), load(partial, k, c)))
        for k in range(lists.size if len(feat) else 0):
            for c in range(0, grad.shape[1], LANES):
                store(for_weight, chunk * lists.size + k, c, load(partial, k, c))


@jit
def _factor_share(
    lists: Lists, grad: np.ndarray, feat: np.ndarray, weight: np.ndarray, out: np.ndarray, queues: np.ndarray, part: int
) -> None:
    work, plain = workspace(lists, feat.shape[1]), feat[:0]
    sums = work[0]
    while True:
        chunk = claim(queues, part)
        if chunk < 0:
            return
        for m in _chunk(chunk, len(out)):
            collect(lists, m, feat, 1, plain, work)
            for k in range(lists.size):
                value = splat(0)
                for c in range(0, feat.shape[1], LANES):
                    value = multiply_add(load(weight, k, c) * load(grad, m, c), load(sums, k, c), value)
                out[m, k] = lane_sum(value)


@Kernel
def _forward(
    parts: int,
    lists: Lists,
    feat: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    gate: np.ndarray,
    slope: float,
    out: np.ndarray,
    density: np.ndarray,
) -> None:
    """Without a weight, out (M * K, C) takes the sums themselves."""
    queues = make_queues(-(-len(lists.centres) // CHUNK), parts)
    for part in prange(parts):
        _forward_share(lists, feat, weight, bias, gate, slope, out, density, queues, np.int64(part))


@Kernel
def _backward(
    parts: int,
    lists: Lists,
    grad: np.ndarray,
    step: int,
    factor: np.ndarray,
    feat: np.ndarray,
    weight: np.ndarray,
    for_feat: np.ndarray,
    for_weight: np.ndarray,
) -> None:
    """Without feat, the weight gets no gradient."""
    queues = make_queues(-(-len(lists.centres) // CHUNK), parts)
    for part in prange(parts):
        _backward_share(lists, grad, step, factor, feat, weight, for_feat, for_weight, queues, np.int64(part))


@Kernel
def _for_factor(
    parts: int, lists: Lists, grad: np.ndarray, feat: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    queues = make_queues(-(-len(out) // CHUNK), parts)
    for part in prange(parts):
        _factor_share(lists, grad, feat, weight, out, queues, np.int64(part))


@jit
def _sort_users(index: np.ndarray, users: np.ndarray, starts: np.ndarray) -> None:
    """A counting sort. starts (N + 2,) comes as zeros, and its last entry is spare."""
    for n in index.ravel():
        if np.uint32(n) < len(starts) - 2:
            starts[np.uint64(n + 2)] += 1
    for n in range(2, len(starts)):
        starts[n] += starts[n - 1]
    for m in range(len(index)):
        for n in index[m]:
            if np.uint32(n) < len(starts) - 2:
                users[np.uint64(starts[np.uint64(n + 1)])] = m
                starts[np.uint64(n + 1)] += 1


def users(index: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    found, starts = np.zeros(index.numel(), np.int32), np.zeros(rows + 2, np.int64)
    _sort_users(as_array(index), found, starts)
    return torch.from_numpy(found), torch.from_numpy(starts[:-1])


def _lists(centres: Tensor, pos: Tensor, rows: Tensor, starts: Tensor | None, points: Tensor, extent: float) -> Lists:
    """Without starts, rows is a table."""
    lanes = np.full((3, LANES), np.inf, np.float32)
    lanes[:, : len(points)] = as_array(points).T
    bounds = np.arange(len(rows) + 1) * rows.shape[1] if starts is None else as_array(starts)
    longest = rows.shape[1] if starts is None else int(np.diff(bounds).max(initial=0))
    arrays = as_array(centres), as_array(pos), as_array(rows).ravel(), bounds
    return Lists(*arrays, longest, lanes, len(points), np.float32(1 / extent))


def kernel_sum(
    feat: Tensor, pos: Tensor, query: Tensor, index: Tensor, points: Tensor, extent: float, *_: Any
) -> Tensor:
    out = empty(len(index), len(points), feat.shape[1])
    lists = _lists(query, pos, index, None, points, extent)
    _forward(lists, feat, _NONE, _NONE, _NONE, 1.0, out.flatten(0, 1), _NONE)
    return out.to(feat.dtype)


def kernel_depthwise(
    feat: Tensor,
    weight: Tensor,
    bias: Tensor,
    gate: Tensor | None,
    slope: float,
    pos: Tensor,
    query: Tensor,
    index: Tensor,
    points: Tensor,
    extent: float,
    *_: Any,
) -> tuple[Tensor, Tensor]:
    out, density = empty(len(index), feat.shape[1]), empty(0 if gate is None else len(index), len(points))
    lists, layers = _lists(query, pos, index, None, points, extent), _NONE if gate is None else gate.flatten(0, 1)
    _forward(lists, feat, weight, bias[None], layers, slope, out, density)
    return out.to(feat.dtype), density


def kernel_sum_backward(
    grad: Tensor, pos: Tensor, query: Tensor, points: Tensor, extent: float, users: Tensor, starts: Tensor
) -> Tensor:
    out, ones = empty(len(pos), grad.shape[2]), np.ones(grad.shape[1:], np.float32)
    lists = _lists(pos, query, users, starts, -points, extent)
    _backward(lists, grad.flatten(0, 1), len(points), _NONE, _NONE, ones, out, _NONE)
    return out.to(grad.dtype)


def kernel_depthwise_backward(
    grad: Tensor,
    feat: Tensor,
    weight: Tensor,
    factor: Tensor | None,
    pos: Tensor,
    query: Tensor,
    index: Tensor,
    points: Tensor,
    extent: float,
    users: Tensor,
    starts: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    for_feat, partial = empty(*feat.shape), empty(-(-len(feat) // CHUNK), *weight.shape)
    lists = _lists(pos, query, users, starts, -points, extent)
    _backward(lists, grad, 1, _NONE if factor is None else factor, feat, weight, for_feat, partial.flatten(0, 1))
    for_factor = empty(0 if factor is None else len(index), len(points))
    if factor is not None:
        _for_factor(_lists(query, pos, index, None, points, extent), grad, feat, weight, for_factor)
    return for_feat.to(feat.dtype), partial.sum(0), for_factor
