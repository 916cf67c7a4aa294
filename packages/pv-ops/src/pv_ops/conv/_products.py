"""The matrix products of a layer, forward and for its weights, over rows that a table picks.

A product is a sum of terms. Term t multiplies up to DEPTH channels of one input by their rows of the weight,
reading the input rows that one column of the table names; a table without columns stands for the identity.
So the taps of a convolution, the joined inputs of a linear layer and cache blocking are all the same thing.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import carray, prange, types
from numba.extending import intrinsic
from torch import Tensor

from pv_ops._jit import Kernel, empty, jit, share
from pv_ops._vector import LANES, load, store, where_positive
from pv_ops.conv._tile import COLUMNS, ROWS, tile

DEPTH = 256  # a panel of DEPTH x COLUMNS weights stays in the first-level cache
BLOCK_FLOATS = 48 * 1024  # a block of output rows stays in the second-level cache
PAIRS = 128  # rows copied together for the weight gradient
TASKS = 16  # partial sums of the weight gradient; fixed, so that the thread count changes no bit


@intrinsic
def _floats_at(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float32)(types.int64), generate


@jit
def _round_up(size: int, step: int) -> int:
    return (size + step - 1) // step * step


@jit
def _accumulate(
    term: np.ndarray,
    table: np.ndarray,
    panels: np.ndarray,
    out: np.ndarray,
    start: int,
    end: int,
    rows: np.ndarray,
    spare: np.ndarray,
) -> None:
    """Add one term to out[start:end]."""
    address, stride, depth, first, column = term[0], term[1], term[2], term[3], term[4]
    base, count = np.int64(out.ctypes.data), 0
    for m in range(start, end):
        n = np.int64(table[m, column]) if table.shape[1] else m
        rows[0, count], rows[1, count] = address + n * stride, base + m * out.strides[0]
        count += n >= 0
    for r in range(count, _round_up(count, ROWS)):  # the last tile's extra rows are thrown away
        rows[0, r], rows[1, r] = rows[0, 0], np.int64(spare.ctypes.data)
    a = np.int64(rows.ctypes.data)
    c = a + rows.strides[0]
    for panel in range(len(panels)):
        b = np.int64(panels.ctypes.data) + panel * panels.strides[0] + first * 4 * COLUMNS
        for r in range(0, count, ROWS):
            tile(a + 8 * r, 4, b, 4 * COLUMNS, depth, c + 8 * r, panel * 4 * COLUMNS)


@Kernel
def _product(
    parts: int,
    terms: np.ndarray,
    table: np.ndarray,
    panels: np.ndarray,
    bias: np.ndarray,
    group: np.ndarray,
    slope: np.float32,
    out: np.ndarray,
) -> None:
    width = out.shape[1]
    block = _round_up(min(max(BLOCK_FLOATS // width, 48), 192, len(out) // parts + 1), ROWS)
    for part in prange(parts):
        rows, spare = np.empty((2, block), np.int64), np.empty(width, np.float32)
        for c in range(width):
            spare[c] = 0
        for start in range(np.int64(part) * block, len(out), parts * block):
            end = min(start + block, len(out))
            for m in range(start, end):
                g = group[m] if len(group) else 0
                for c in range(0, width, LANES):
                    store(out, m, c, load(bias, g, c))
            for t in range(len(terms)):
                _accumulate(terms[t], table, panels, out, start, end, rows, spare)
            if slope != 1:
                for m in range(start, end):
                    for c in range(0, width, LANES):
                        value = load(out, m, c)
                        store(out, m, c, where_positive(value, value, value * slope))


@jit
def _accumulate_outer(
    term: np.ndarray, table: np.ndarray, grad: np.ndarray, start: int, end: int, out: np.ndarray
) -> None:
    """Add the term's input rows, transposed, times grad[start:end] to its rows of out."""
    address, stride, depth, first, column = term[0], term[1], term[2], term[3], term[4]
    # Rows a little longer than a power of two do not compete for the same cache sets.
    left = np.zeros((PAIRS, depth + 16), np.float32)
    right = np.zeros((PAIRS, out.shape[1] + 16), np.float32)
    spare = np.zeros(out.shape[1], np.float32)
    rows = np.empty((2, _round_up(depth, ROWS)), np.int64)
    for r in range(rows.shape[1]):
        rows[0, r] = np.int64(left.ctypes.data) + 4 * r
        rows[1, r] = np.int64(out[first + r].ctypes.data if r < depth else spare.ctypes.data)
    a, b = np.int64(rows.ctypes.data), np.int64(right.ctypes.data)
    c, count = a + rows.strides[0], 0
    for m in range(start, end):
        n = np.int64(table[m, column]) if table.shape[1] else m
        if n >= 0:
            source = carray(_floats_at(address + n * stride), (1, depth))
            for i in range(0, depth, LANES):
                store(left, count, i, load(source, 0, i))
            for i in range(0, grad.shape[1], LANES):
                store(right, count, i, load(grad, m, i))
            count += 1
        if count == PAIRS or m == end - 1:
            for shift in range(0, 4 * out.shape[1], 4 * COLUMNS):
                for r in range(0, depth, ROWS):
                    tile(a + 8 * r, left.strides[0], b + shift, right.strides[0], count, c + 8 * r, shift)
            count = 0


@Kernel
def _weight_product(
    parts: int, terms: np.ndarray, table: np.ndarray, grad: np.ndarray, out: np.ndarray
) -> None:
    splits = len(out)
    for part in prange(parts):
        for task in range(np.int64(part), len(terms) * splits, parts):
            start, end = share(len(grad), task % splits, splits)
            _accumulate_outer(terms[task // splits], table, grad, start, end, out[task % splits])


def _terms(feats: list[Tensor], table: Tensor) -> np.ndarray:
    """A row per term: input address, input row stride, channels, first weight row, table column."""
    terms, first = [], 0
    for column in range(max(table.shape[1], 1)):
        for feat in feats:
            address, channels = feat.data_ptr(), feat.shape[1]
            for c in range(0, channels, DEPTH):
                terms.append((address + 4 * c, 4 * channels, min(DEPTH, channels - c), first + c, column))
            first += channels
    return np.array(terms, np.int64).reshape(-1, 5)


def product(
    feats: list[Tensor], table: Tensor, weight: Tensor, bias: Tensor, group: Tensor | None, slope: float
) -> Tensor:
    """(M, Cout), from a table (M, K), weight (K * Cin, Cout) and bias (G, Cout)."""
    feats = [feat.contiguous() for feat in feats]
    depth, channels = weight.shape
    extra = -channels % COLUMNS
    if extra:
        weight, bias = F.pad(weight, (0, extra)), F.pad(bias, (0, extra))
    panels = weight.reshape(depth, (channels + extra) // COLUMNS, COLUMNS).transpose(0, 1)
    group = torch.empty(0, dtype=torch.int32) if group is None else group
    out = empty(len(table), channels + extra)
    if out.numel():
        _product(_terms(feats, table), table, panels, bias, group, np.float32(slope), out)
    return out[:, :channels].clone(memory_format=torch.contiguous_format) if extra else out


def weight_product(feats: list[Tensor], table: Tensor, grad: Tensor) -> Tensor:
    """(K * Cin, Cout): the gradient of `product` for its weight."""
    feats = [feat.contiguous() for feat in feats]
    terms, channels = _terms(feats, table), grad.shape[1]
    splits = 2 * max(TASKS // max(2 * len(terms), 1), 1)
    out = torch.zeros(splits, terms[:, 2].sum(), channels + -channels % COLUMNS, dtype=torch.float32)
    _weight_product(terms, table, grad, out)
    return out.sum(0)[:, :channels]
