"""One step of a product: up to DEPTH channels of many rows, times a panel of the other operand.

Both are first copied together. That gathers, joins and pads them, and keeps the panel in the first-level cache.
"""

import numpy as np
from numba import carray

from pv_ops._jit import inline, jit
from pv_ops._memory import address, floats_at, prefetch
from pv_ops._vector import LANES, bfloat16_pair, load, nonzero_bits, splat, store
from pv_ops.conv._tile import (
    COLUMNS,
    PAIRS,
    ROWS,
    WIDE,
    dense_tile,
    narrow_tile,
    paired_tile,
    short_sparse_tile,
    sparse_tile,
)

DEPTH = 64  # the bits of a mask
SPARSE = 0.62  # below this share of nonzero inputs, skipping the zeros pays
SHORT = 3 * WIDE // 4  # the fewest columns for which it does
SAMPLE = 8  # rows from which that share is judged


@inline
def _fetch(start: int) -> None:
    for line in range(0, 4 * DEPTH, 64):
        prefetch(start + line)


@jit
def round_up(size: int, step: int) -> int:
    return (size + step - 1) // step * step


@jit
def scratch(rows: int, columns: int) -> np.ndarray:
    """Floats aligned to cache lines."""
    raw = np.empty(rows * columns + LANES, np.float32)
    start = -address(raw) % 64 // 4
    return raw[start : start + rows * columns].reshape(rows, columns)


@inline
def pick(table: np.ndarray, m: int, tap: int) -> np.uint32:
    """As unsigned, so that one comparison rules out both an absent row and a wrong one."""
    return np.uint32(table[np.uint64(m), np.uint64(tap)] if table.shape[1] else m)


@jit
def stage(inputs: np.ndarray, picks: np.ndarray, count: int, low: int, high: int, out: np.ndarray) -> None:
    """out[r] = channels low to high of row picks[r] of the joined inputs, each given as address, rows, channels."""
    first = 0
    for i in range(len(inputs)):
        feat = carray(floats_at(inputs[i, 0]), (inputs[i, 1], inputs[i, 2]))
        start, end = max(low - first, 0), min(high - first, feat.shape[1])
        for r in range(count if start < end else 0):
            n = picks[np.uint64(r)]
            for c in range(start, end, LANES):
                store(out, r, first - low + c, load(feat, n, c))
        first += feat.shape[1]


@jit
def locate(inputs: np.ndarray, row: int, channel: int) -> tuple[int, int]:
    """The address of a channel of the joined inputs, and the step to the next row."""
    i = 0
    while channel >= inputs[i, 2]:
        i, channel = i + 1, channel - inputs[i, 2]
    return inputs[i, 0] + 4 * (row * inputs[i, 2] + channel), 4 * inputs[i, 2]


@jit
def is_sparse(rows: np.ndarray, count: int, depth: int) -> bool:
    """Whether enough is zero, as after ReLU."""
    nonzero = 0
    for r in range(SAMPLE if count else 0):
        row = np.uint64(r * count // SAMPLE)
        for k in range(depth):
            nonzero += rows[row, np.uint64(k)] != 0
    return nonzero < SPARSE * SAMPLE * depth


@jit
def mask_rows(rows: np.ndarray, count: int, depth: int, masks: np.ndarray) -> None:
    """Set bit k of masks[r] unless rows[r, k] is zero."""
    wanted = -1 if depth == DEPTH else (1 << depth) - 1
    for r in range(count):
        bits = 0
        for k in range(0, DEPTH, LANES):
            bits |= nonzero_bits(load(rows, r, k)) << k
        masks[r] = bits & wanted


@jit
def to_bfloat16(rows: np.ndarray, count: int, width: int, down: int, along: int) -> None:
    """Round rows[:count, :width]. With PAIRS, each value is joined by the one `down` rows and `along` columns on."""
    for r in range(count):
        for c in range(0, width, LANES):
            partner = load(rows, r + down, c + along) if PAIRS else splat(0)
            store(rows, r, c, bfloat16_pair(load(rows, r, c), partner))


@jit
def multiply(
    left: tuple[int, int, int],
    masks: np.ndarray,
    panel: int,
    shape: tuple[int, int, int],
    sums: tuple[int, int, int],
    slope: np.float32,
    sparse: bool,
    paired: bool,
    ahead: tuple[int, int],
) -> None:
    """Add left (count, depth) times panel (depth, width) to the sums. The tiles explain left and sums.

    Meanwhile, fetch the rows for the next step, which start at ahead[0] and are ahead[1] apart, unless that is 0.
    """
    (a, a_row, a_step), (count, depth, width), (c, d, shift) = left, shape, sums
    if sparse and width in (WIDE, SHORT):
        for r in range(count):
            if ahead[1]:
                _fetch(ahead[0] + r * ahead[1])
            mask = masks[np.uint64(r)]
            if width == WIDE:
                sparse_tile(a + r * a_row, a_step, panel, mask, c + 8 * r, d + 8 * r, shift, slope)
            else:
                short_sparse_tile(a + r * a_row, a_step, panel, mask, c + 8 * r, d + 8 * r, shift, slope)
        return
    for r in range(0, count, ROWS):
        for row in range(r, r + ROWS if ahead[1] else r):
            _fetch(ahead[0] + row * ahead[1])
        for j in range(0, 4 * width, 4 * COLUMNS):
            if PAIRS and paired:
                paired_tile(a + r * a_row, a_row, a_step, panel + j, depth, c + 8 * r, d + 8 * r, shift + j, slope)
            elif COLUMNS > LANES and 4 * width - j == 4 * LANES:
                narrow_tile(a + r * a_row, a_row, a_step, panel + j, depth, c + 8 * r, d + 8 * r, shift + j, slope)
            else:
                dense_tile(a + r * a_row, a_row, a_step, panel + j, depth, c + 8 * r, d + 8 * r, shift + j, slope)
