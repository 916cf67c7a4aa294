import numpy as np
import torch
from torch import Tensor

from pv_ops._jit import as_array, empty, jit
from pv_ops.conv import _products
from pv_ops.conv._tile import COLUMNS
from pv_ops.sparse._numba import transposed_map

TASKS = 16  # partial sums of the weight gradient; fixed, so that the thread count changes no bit
TASK_FLOATS = 64 * 1024  # a task's sums stay in the second-level cache
_NO_GROUP = np.empty(0, np.int32)


def _describe(arrays: list[np.ndarray]) -> np.ndarray:
    return np.array([(array.ctypes.data, *array.shape) for array in arrays], np.int64)


def _table(table: Tensor | None, feats: list[Tensor]) -> np.ndarray:
    return np.empty((feats[0].shape[0], 0), np.int32) if table is None else as_array(table)


def product(
    feats: list[Tensor],
    table: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    group: Tensor | None,
    slope: float,
    rounded: bool,
) -> Tensor:
    arrays, picks, matrix = [as_array(feat) for feat in feats], _table(table, feats), as_array(weight)
    out = empty(len(picks), matrix.shape[-1])
    if out.numel():
        matrix, kinds = matrix.reshape(-1, matrix.shape[-1]), _NO_GROUP if group is None else group
        _products.product(_describe(arrays), picks, matrix, bias, kinds, np.float32(slope), rounded, out)
    return out if weight.dtype == torch.float32 else out.to(weight.dtype)


def weight_product(feats: list[Tensor], table: Tensor | None, grad: Tensor) -> Tensor:
    arrays, picks = [as_array(feat) for feat in feats], _table(table, feats)
    taps, before, after = max(picks.shape[1], 1), sum(array.shape[1] for array in arrays), grad.shape[1]
    padded = after + -after % COLUMNS
    step = min(max(TASK_FLOATS // max(padded, 1) // 48, 1), 5) * 48  # whole tiles and whole cache lines
    splits = 2 * max(TASKS // max(2 * taps * -(-before // step), 1), 1)
    out = empty(splits, taps, before, padded).zero_()
    _products.weight_product(_describe(arrays), picks, grad, step, out)
    return out.sum(0)[..., :after].to(grad.dtype).contiguous()


@jit
def _present(table: np.ndarray) -> int:
    count = 0
    for entry in table.reshape(-1):
        count += entry >= 0
    return count


def transposed_table(table: Tensor, rows: int) -> Tensor:
    back = transposed_map(table, rows)
    if _present(as_array(back)) != _present(as_array(table)):
        raise ValueError("a column of table names the same row twice, which no convolution does")
    return back
