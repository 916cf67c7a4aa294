"""The gradient of a product for its weight: the rows that a table picks, transposed, times the output's gradient."""

import numpy as np
from numba import prange

from pv_ops._jit import Kernel, claim, jit, make_queues, share
from pv_ops._memory import address
from pv_ops._vector import LANES, load, store
from pv_ops.conv._panels import DEPTH, is_sparse, multiply, pick, round_up, scratch, stage
from pv_ops.conv._tile import COLUMNS, ROWS, WIDE

SIDE = 256  # a task's SIDE x SIDE sums stay in the second-level cache


@jit
def _task(
    inputs: np.ndarray,
    table: np.ndarray,
    tap: int,
    grad: np.ndarray,
    rows: range,
    low: int,
    first: int,
    out: np.ndarray,
) -> None:
    """Compute up to SIDE x SIDE values of out (Cin, Cout), from out[low, first] on."""
    channels, columns = min(SIDE, len(out) - low), round_up(min(SIDE, out.shape[1] - first), COLUMNS)
    left = scratch(DEPTH, round_up(channels + ROWS, 2 * LANES) + LANES)
    panel, sums = scratch(DEPTH, WIDE), scratch(channels + ROWS, columns + LANES)
    left[:], sums[:] = 0, 0
    picks, sources = np.empty(DEPTH, np.int64), np.empty(DEPTH, np.int64)
    masks, places = np.empty(channels, np.int64), np.empty(len(sums), np.int64)
    for r in range(len(sums)):
        places[r] = address(sums) + r * sums.strides[0]
    count = np.int64(0)
    for m in rows:
        picks[count], sources[count] = pick(table, m, tap), m
        count += picks[count] < inputs[0, 1]
        if count < DEPTH and m < rows.stop - 1:
            continue
        stage(inputs, picks, count, low, low + channels, left)
        sparse = columns >= 2 * WIDE and is_sparse(left, count, channels)
        if sparse:
            masks[:] = 0
            for k in range(count):
                for r in range(channels):
                    masks[r] |= np.int64(left[k, r] != 0) << k
        for column in range(0, columns, WIDE):
            width = min(WIDE, columns - column)
            for k in range(count):
                for c in range(0, width, LANES):
                    store(panel, k, c, load(grad, sources[k], first + column + c))
            multiply(
                (address(left), 4, left.strides[0]),
                masks,
                address(panel),
                (channels, count, width),
                (address(places), address(places), 4 * column),
                np.float32(1),
                sparse,
                False,
                (0, 0),
            )
        count = np.int64(0)
    for r in range(channels):
        for c in range(0, columns, LANES):
            store(out, low + r, first + c, load(sums, r, c))


@Kernel
def weight_product(parts: int, inputs: np.ndarray, table: np.ndarray, grad: np.ndarray, out: np.ndarray) -> None:
    """out (S, K, Cin, Cout): the gradient from each of S shares of the rows."""
    splits, taps, before, after = out.shape
    down, across = -(-before // SIDE), -(-after // SIDE)
    queues = make_queues(splits * taps * down * across, parts)
    for part in prange(parts):
        task = claim(queues, np.int64(part))
        while task >= 0:
            split, tap = divmod(task // (down * across), taps)
            start, end = share(len(grad), split, splits)
            low, first = task // across % down * SIDE, task % across * SIDE
            _task(inputs, table, tap, grad, range(start, end), low, first, out[split, tap])
            task = claim(queues, np.int64(part))
