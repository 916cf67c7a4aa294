import numpy as np
import torch
from torch import Tensor

from pv_ops._jit import as_array, empty
from pv_ops.conv import _gradients, _products

TASKS = 16  # partial sums of the weight gradient; fixed, so that the thread count changes no bit
_NO_GROUP = np.empty(0, np.int32)


def _floats(feats: list[Tensor]) -> list[Tensor]:
    return [(feat if feat.dtype == torch.float32 else feat.float()).contiguous() for feat in feats]


def _describe(feats: list[Tensor]) -> np.ndarray:
    """The inputs as `stage` takes them. They must outlive the kernel."""
    return np.array([(feat.data_ptr(), *feat.shape) for feat in feats], np.int64)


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
    check: bool,
) -> Tensor:
    feats, picks, columns = _floats(feats), _table(table, feats), weight.shape[-1]
    out = empty(len(picks), columns)
    if len(picks) and columns:
        weights, biases = as_array(weight).reshape(-1, columns), as_array(bias).reshape(-1, columns)
        kinds = _NO_GROUP if group is None else group
        _products.product(_describe(feats), picks, weights, biases, kinds, float(slope), rounded, out)
    return out if weight.dtype == torch.float32 else out.to(weight.dtype)


def weight_product(feats: list[Tensor], table: Tensor | None, grad: Tensor) -> Tensor:
    feats, picks = _floats(feats), _table(table, feats)
    taps, before, after = max(picks.shape[1], 1), sum(feat.shape[1] for feat in feats), grad.shape[1]
    tasks = taps * -(-before // _gradients.SIDE) * -(-after // _gradients.SIDE)
    out = empty(2 * max(TASKS // max(2 * tasks, 1), 1), taps, before, after)
    _gradients.weight_product(_describe(feats), picks, grad, out)
    return out.sum(0).to(grad.dtype)
