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
def _block(
    terms: np.ndarray,
    table: np.ndarray,
    panels: np.ndarray,
    bias: np.ndarray,
    group: np.ndarray,
    slope: np.float32,
    out: np.ndarray,
    start: int,
    end: int,
    rows: np.ndarray,
    spare: np.ndarray,
) -> None:
    """Compute out[start:end]."""
    # Where every term reaches every row, the first adds the bias and the last applies the activation.
    fused = table.shape[1] == 0 and len(terms) > 0
    for m in range(start, start if fused else end):
        for c in range(0, out.shape[1], LANES):
            store(out, m, c, load(bias, group[m] if len(group) else 0, c))

    lists, base, pitch = np.int64(rows.ctypes.data), np.int64(out.ctypes.data), out.strides[0]
    for t in range(len(terms)):
        address, stride, depth, first, column = (
            terms[t, 0],
            terms[t, 1],
            terms[t, 2],
            terms[t, 3],
            terms[t, 4],
        )
        count = 0
        for m in range(start, end):
            n = np.int64(table[m, column]) if table.shape[1] else m
            rows[0, count] = address + n * stride
            rows[1, count] = rows[2, count] = base + m * pitch
            count += 1 if n >= 0 else 0
        for m in range(start, end if fused and t == 0 else start):
            rows[1, m - start] = np.int64(bias.ctypes.data) + (group[m] if len(group) else 0) * pitch
        for r in range(count, _round_up(count, ROWS)):  # the last tile's extra rows are thrown away
            rows[0, r], rows[1, r], rows[2, r] = rows[0, 0], rows[1, 0], np.int64(spare.ctypes.data)
        now = slope if fused and t == len(terms) - 1 else np.float32(1)
        weights = np.int64(panels.ctypes.data) + first * 4 * COLUMNS
        together = max(DEPTH // depth, 1)
        for lowest in range(0, len(panels), together):
            for r in range(0, count, ROWS):
                for panel in range(lowest, min(lowest + together, len(panels))):
                    b = weights + panel * panels.strides[0]
                    tile(lists + 8 * r, rows.strides[0], 4, b, 4 * COLUMNS, depth, panel * 4 * COLUMNS, now)

    for m in range(start, start if fused or slope == 1 else end):
        for c in range(0, out.shape[1], LANES):
            value = load(out, m, c)
            store(out, m, c, where_positive(value, value, value * slope))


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
    size = _round_up(min(max(BLOCK_FLOATS // out.shape[1], 48), 192, len(out) // parts + 1), ROWS)
    for part in prange(parts):
        rows, spare = np.empty((3, size), np.int64), np.empty(out.shape[1], np.float32)
        for start in range(np.int64(part) * size, len(out), parts * size):
            _block(terms, table, panels, bias, group, slope, out, start, min(start + size, len(out)), rows, spare)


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
    rows = np.empty((3, _round_up(depth, ROWS)), np.int64)
    for r in range(rows.shape[1]):
        rows[0, r] = np.int64(left.ctypes.data) + 4 * r
        rows[1, r] = rows[2, r] = np.int64(out[first + r].ctypes.data if r < depth else spare.ctypes.data)
    lists, b, count = np.int64(rows.ctypes.data), np.int64(right.ctypes.data), 0
    pitch, a_step, b_step = rows.strides[0], left.strides[0], right.strides[0]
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
                    tile(lists + 8 * r, pitch, a_step, b + shift, b_step, count, shift, np.float32(1))
            count = 0


@Kernel
def _weight_product(parts: int, terms: np.ndarray, table: np.ndarray, grad: np.ndarray, out: np.ndarray) -> None:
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
