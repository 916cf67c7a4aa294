"""The matrix product of a layer, over rows that a table picks.

A table without columns stands for the identity, so a linear layer is a convolution with one tap.
"""

import numpy as np
from numba import prange

from pv_ops._jit import Kernel, claim, jit, make_queues
from pv_ops._memory import address
from pv_ops._vector import LANES, load, splat, store, where_positive
from pv_ops.conv._panels import (
    DEPTH,
    SHORT,
    is_sparse,
    locate,
    mask_rows,
    multiply,
    pick,
    round_up,
    scratch,
    stage,
    to_bfloat16,
)
from pv_ops.conv._tile import COLUMNS, PAIRS, ROWS, WIDE

BLOCK_ROWS, BLOCK_COLUMNS = 264, 256  # these sums stay in the second-level cache
# Rows a little longer than a power of two do not compete for the same cache sets.
PITCH = (2 * DEPTH if PAIRS else DEPTH) + LANES
SUMS, BIAS, OUT, PICKS, MASKS = range(5)  # the rows of `lists`


@jit
def _share_of_product(
    inputs: np.ndarray,
    table: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    group: np.ndarray,
    slope: np.float32,
    rounded: bool,
    out: np.ndarray,
    size: int,
    queues: np.ndarray,
    part: int,
) -> None:
    """Compute blocks of `size` rows of out, while there are any left."""
    taps, channels = max(table.shape[1], 1), len(weight) // max(table.shape[1], 1)
    paired = PAIRS and rounded
    step, across = (2 * DEPTH, COLUMNS) if paired else (DEPTH, LANES)
    # Where every tap reaches every row, the first step reads the bias and the last writes the output.
    direct = table.shape[1] == 0 and channels > 0 and out.shape[1] % across == 0
    widest = round_up(min(out.shape[1], BLOCK_COLUMNS), across)
    sums = scratch(size + 1, widest + (LANES if widest > WIDE else 0))
    left, panel = scratch(size, PITCH), scratch(step, WIDE)
    lists = np.empty((5, size + ROWS), np.int64)
    picks, masks, spare = lists[PICKS], lists[MASKS], address(sums) + size * sums.strides[0]
    sums[size] = 0

    while True:
        block = claim(queues, part)
        if block < 0:
            return
        start, end = block * size, min((block + 1) * size, len(out))
        for low in range(0, out.shape[1], BLOCK_COLUMNS):
            high = min(low + BLOCK_COLUMNS, out.shape[1])
            for m in range(start, end):
                kind = min(max(group[m], 0), len(bias) - 1) if len(group) else 0
                lists[BIAS, m - start] = address(bias) + kind * bias.strides[0] + 4 * low
                lists[OUT, m - start] = address(out) + m * out.strides[0] + 4 * low
                for c in range(low, low if direct else round_up(high, across), LANES):
                    store(sums, m - start, c - low, load(bias, kind, c))

            for tap in range(taps):
                count, rows, base, pitch = np.int64(0), inputs[0, 1], address(sums), sums.strides[0]
                for m in range(start, end):
                    n = pick(table, m, tap)
                    picks[np.uint64(count)], lists[SUMS, np.uint64(count)] = n, base + (m - start) * pitch
                    count += n < rows
                for r in range(count, round_up(count, ROWS)):  # the last tile's extra rows are thrown away
                    lists[SUMS, r] = lists[BIAS, r] = lists[OUT, r] = spare
                    for c in range(0, PITCH, LANES):
                        store(left, r, c, splat(0))

                for first in range(0, channels if count else 0, step):
                    depth = words = min(step, channels - first)
                    stage(inputs, picks, count, first, first + depth, left)
                    if rounded:
                        words = (depth + 1) // 2 if paired else depth
                        for r in range(count if paired and depth % 2 else 0):
                            left[r, depth] = 0  # the last channel's partner
                        to_bfloat16(left, count, words, 0, words)
                    sparse = round_up(high - low, across) >= SHORT and not paired and is_sparse(left, count, depth)
                    if sparse:
                        mask_rows(left, count, depth, masks)
                    if table.shape[1] == 0:  # the inputs stream past
                        ahead = locate(inputs, end if first + depth == channels else start, (first + depth) % channels)
                    else:  # the weights do
                        later = address(weight) + (tap * channels + first + depth) * weight.strides[0]
                        ahead = later, 4 * DEPTH if high >= WIDE else 0
                    last = direct and first + depth == channels
                    source = address(lists) + lists.strides[0] * (BIAS if direct and first == 0 else SUMS)
                    target = address(lists) + lists.strides[0] * (OUT if last else SUMS)

                    for column in range(low, high, WIDE):
                        width = min(WIDE, round_up(high - column, across))
                        for k in range(round_up(depth, 2) if paired else depth):
                            for c in range(0, width, LANES):
                                row = tap * channels + first + k
                                store(panel, k, c, load(weight, row, column + c) if k < depth else splat(0))
                        if rounded:
                            to_bfloat16(panel, words, width, words, 0)
                        multiply(
                            (address(left), 4 * PITCH, 4),
                            masks,
                            address(panel),
                            (count, words, width),
                            (source, target, 4 * (column - low)),
                            slope if last else np.float32(1),
                            sparse,
                            paired,
                            ahead if column == low else (0, 0),
                        )

            for m in range(start, start if direct else end):
                for c in range(low, high, LANES):
                    value = load(sums, m - start, c - low)
                    store(out, m, c, where_positive(value, value, value * slope))


@Kernel
def product(
    parts: int,
    inputs: np.ndarray,
    table: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    group: np.ndarray,
    slope: float,
    rounded: bool,
    out: np.ndarray,
) -> None:
    """out (M, Cout), from a table (M, K), weight (K * Cin, Cout) and bias (G, Cout)."""
    # A tap reaches only some rows, so wide convolutions take more, over which to spread the copying of weights.
    most = 2 * BLOCK_ROWS if table.shape[1] and LANES * 3 <= out.shape[1] <= BLOCK_COLUMNS // 2 else BLOCK_ROWS
    size = round_up(-(-len(out) // round_up(-(-len(out) // most), parts)), ROWS)
    queues = make_queues(-(-len(out) // size), parts)
    for part in prange(parts):
        _share_of_product(
            inputs, table, weight, bias, group, np.float32(slope), rounded, out, size, queues, np.int64(part)
        )
