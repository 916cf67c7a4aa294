from typing import Any

import numpy as np
from numba import prange
from torch import Tensor
from torch.autograd import Function

from pv_ops._jit import Kernel, empty, share
from pv_ops._vector import LANES, load, splat, store


@Kernel
def _gather(parts: int, feat: np.ndarray, index: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    for part in prange(parts):
        start, end = share(len(out), part, parts)
        for m in range(start, end):
            for c in range(0, out.shape[1], LANES):
                total = splat(0)
                for k in range(index.shape[1]):
                    if index[m, k] >= 0:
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


class _Transfer(Function):
    @staticmethod
    def forward(ctx: Any, feat: Tensor, index: Tensor, weight: Tensor, rows: int, gather: bool) -> Tensor:
        ctx.save_for_backward(index, weight)
        ctx.transpose = len(feat), not gather
        out = empty(rows, feat.shape[1])
        (_gather if gather else _scatter)(feat, index, weight, out)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return _Transfer.apply(*grads, *ctx.saved_tensors, *ctx.transpose), None, None, None, None


def weighted_gather(feat: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    return _Transfer.apply(feat, index, weight, len(index), True)


def weighted_scatter(feat: Tensor, index: Tensor, weight: Tensor, rows: int) -> Tensor:
    return _Transfer.apply(feat, index, weight, rows, False)
