import numpy as np
from numba import prange
from torch import Tensor

from pv_ops._jit import Kernel, empty, jit, share


@jit
def _scramble(bits: int) -> np.uint32:
    """The finaliser of MurmurHash3: each bit of the result depends on all of the lower 32."""
    word = np.uint32(bits)
    word = np.uint32(np.uint32(word ^ word >> 16) * np.uint32(0x85EBCA6B))
    word = np.uint32(np.uint32(word ^ word >> 13) * np.uint32(0xC2B2AE35))
    return np.uint32(word ^ word >> 16)


@jit
def _drop_rows(feat: np.ndarray, seed: int, rate: float, out: np.ndarray, start: int, end: int) -> None:
    threshold, scale = np.uint32(rate * 2**32), np.float32(1 / (1 - rate))
    for n in range(start, end):
        key, row, kept = np.int64(_scramble(np.int64(_scramble(seed + n)) ^ seed >> 32)), feat[n], out[n]
        for c in range(len(row)):
            kept[c] = row[c] * (scale if _scramble(key + c * 0x9E3779B9) >= threshold else np.float32(0))


@Kernel
def _drop(parts: int, feat: np.ndarray, seed: int, rate: float, out: np.ndarray) -> None:
    for part in prange(parts):
        start, end = share(len(feat), part, parts)
        _drop_rows(feat, seed, rate, out, start, end)


def dropout(feat: Tensor, seed: Tensor, rate: float) -> Tensor:
    out = empty(*feat.shape)
    _drop(feat, int(seed), rate, out)
    return out.to(feat.dtype)
