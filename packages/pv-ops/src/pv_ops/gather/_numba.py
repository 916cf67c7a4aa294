import numpy as np
from numba import prange
from torch import Tensor

from pv_ops._jit import Kernel, empty, share
from pv_ops._lanes import minimum, where
from pv_ops._vector import LANES, load, splat, store


@Kernel
def _gather(parts: int, feat: np.ndarray, index: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    for part in prange(parts):
        start, end = share(len(out), part, parts)
        for m in range(start, end):
            for c in range(0, out.shape[1], LANES):
                total = splat(0)
                for k in range(index.shape[1]):
                    if np.uint32(index[m, k]) < len(feat):
                        total = total + load(feat, index[m, k], c) * weight[m, k]
                store(out, m, c, total)


@Kernel
def _scatter(parts: int, feat: np.ndarray, index: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    # Each thread owns a range of output rows, so that sums need no atomics and keep their order.
    for part in prange(parts):
        start, end = share(len(out), part, parts)
        for n in range(start, end):
            for c in range(0, out.shape[1], LANES):
                store(out, n, c, splat(0))
        for m in range(len(index)):
            for k in range(index.shape[1]):
                n, w = index[m, k], weight[m, k]
                if start <= n < end:
                    for c in range(0, out.shape[1], LANES):
                        store(out, n, c, load(out, n, c) + load(feat, m, c) * w)


@Kernel
def _largest(parts: int, feat: np.ndarray, index: np.ndarray, out: np.ndarray, slots: np.ndarray) -> None:
    for part in prange(parts):
        start, end = share(len(out), part, parts)
        for m in range(start, end):
            for c in range(0, out.shape[1], LANES):
                best, slot = splat(-np.inf), splat(0)
                for k in range(index.shape[1]):
                    value = load(feat, index[m, k], c) if np.uint32(index[m, k]) < len(feat) else splat(0)
                    # The first NaN wins, even against infinity.
                    wins = where(value == value, value, np.inf) > where(value == value, best, minimum(splat(0), best))
                    best, slot = where(wins, value, best), where(wins, splat(k), slot)
                store(out, m, c, best)
                if len(slots):
                    store(slots, m, c, slot)


def gather_max(feat: Tensor, index: Tensor, with_slots: bool) -> tuple[Tensor, Tensor]:
    out, slots = empty(len(index), feat.shape[1]), empty(len(index) * with_slots, feat.shape[1])
    _largest(feat, index, out, slots)
    return out.to(feat.dtype), slots


def weighted_gather(feat: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    out = empty(len(index), feat.shape[1])
    _gather(feat, index, weight, out)
    return out.to(feat.dtype)


def weighted_scatter(feat: Tensor, index: Tensor, weight: Tensor, rows: int) -> Tensor:
    out = empty(rows, feat.shape[1])
    _scatter(feat, index, weight, out)
    return out.to(feat.dtype)
