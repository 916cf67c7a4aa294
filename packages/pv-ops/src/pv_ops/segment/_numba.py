import numpy as np
from numba import prange
from torch import Tensor

from pv_ops._jit import Kernel, empty, jit, share


@jit
def _keep_larger(values: np.ndarray, row: np.int32, best: np.ndarray, rows: np.ndarray) -> None:
    for c in range(len(values)):
        larger = (values[c] > best[c]) | np.isnan(values[c])
        best[c] = values[c] if larger else best[c]
        rows[c] = row if larger else rows[c]


@Kernel
def _argmax(parts: int, feat: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    # Threads share out the channels, which keeps them all busy on a single cloud.
    for part in prange(parts):
        low, high = share(feat.shape[1], part, parts)
        best, rows = np.empty(high - low, np.float32), np.empty(high - low, np.int32)
        for segment in range(len(out)):
            start, end = offsets[segment], offsets[segment + 1]
            for c in range(high - low):
                best[c], rows[c] = -np.inf, start if end > start else 0
            for n in range(start, end):
                _keep_larger(feat[n, low:high], np.int32(n), best, rows)
            for c in range(high - low):
                out[segment, low + c] = rows[c]


def segment_argmax(feat: Tensor, offsets: Tensor) -> Tensor:
    out = empty(len(offsets) - 1, feat.shape[1], dtype=np.int32)
    _argmax(feat, offsets, out)
    return out
