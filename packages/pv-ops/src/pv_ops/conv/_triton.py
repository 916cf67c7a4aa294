"""Gather and multiply on tensor cores. Without a table, each row reads itself, which is a linear layer.

Sizes are arguments, not constants, so that one compilation serves many layers. Sums are in float32, in a fixed order.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton takes annotations for instructions, so only its constants have them.

import triton
import triton.language as tl


@triton.jit
def _sources(table, m, tap, rows, taps, inputs):
    """The input row that each output row m reads through a tap, and whether there is one."""
    source = m
    if table is not None:
        source = tl.load(table + m * taps + tap, m < rows, -1).to(tl.int64)
    return source, (source >= 0) & (source < inputs)


@triton.jit
def _reads_any(table, m, rows, taps):
    """1 if any of the output rows m has a neighbour, else 0."""
    greatest = -1
    for first in range(0, taps, 32):
        tap = first + tl.arange(0, 32)
        inside = (m < rows)[:, None] & (tap < taps)[None, :]
        greatest = tl.maximum(greatest, tl.max(tl.load(table + m[:, None] * taps + tap[None, :], inside, -1)))
    return (greatest >= 0).to(tl.int32)


@triton.jit
def _tile(after, ROWS: tl.constexpr, OUT: tl.constexpr):
    """This program's output rows and channels. Neighbouring programs share rows, and so find them in the cache."""
    across = tl.cdiv(after, OUT)
    m = (tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    return m, tl.program_id(0) % across * OUT + tl.arange(0, OUT)


@triton.jit
def _activate(total, m, n, bias, group, rows, after, groups, slope):
    if group is None:
        total += tl.load(bias + n, n < after, 0.0).to(tl.float32)[None, :]
    else:
        kind = tl.minimum(tl.maximum(tl.load(group + m, m < rows, 0), 0), groups - 1).to(tl.int64)
        total += tl.load(bias + kind[:, None] * after + n[None, :], (n < after)[None, :], 0.0).to(tl.float32)
    return tl.where(total > 0, total, total * slope)


@triton.jit
def _store(out, values, m, n, rows, after):
    inside = (m < rows)[:, None] & (n < after)[None, :]
    tl.store(out + m[:, None] * after + n[None, :], values.to(out.dtype.element_ty), inside)


@triton.jit(do_not_specialize=["rows", "groups", "inputs"])
def product(
    out,
    bias,
    group,
    rows,
    after,
    groups,
    slope,
    feats,
    widths,
    table,
    inputs,
    taps,
    weight,
    tap_stride,
    in_stride,
    out_stride,
    OPERAND: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    IN: tl.constexpr,
    OUT: tl.constexpr,
):
    """Programs along axis 1 share out the sum. They then get no bias, and leave their parts in out for `finish`."""
    m, n = _tile(after, ROWS, OUT)
    live_taps = taps
    if table is not None:
        live_taps = taps * _reads_any(table, m, rows, taps)  # padded tables are mostly empty
    total = tl.zeros((ROWS, OUT), tl.float32)
    for part in tl.static_range(len(feats)):
        steps = tl.cdiv(widths[part], IN)
        # One loop over taps and channels, so that its loads are pipelined.
        for step in range(tl.program_id(1), live_taps * steps, tl.num_programs(1)):
            tap, c = step // steps, step % steps * IN + tl.arange(0, IN)
            source, present = _sources(table, m, tap, rows, taps, inputs)
            used = c < widths[part]
            x = tl.load(
                feats[part] + source[:, None] * widths[part] + c[None, :], present[:, None] & used[None, :], 0.0
            )
            places = tap * tap_stride + c[:, None] * in_stride + n[None, :] * out_stride
            w = tl.load(weight + places, used[:, None] & (n < after)[None, :], 0.0)
            total = tl.dot(x.to(OPERAND), w.to(OPERAND), total, input_precision=PRECISION)
        weight += widths[part] * in_stride
    if bias is not None:
        total = _activate(total, m, n, bias, group, rows, after, groups, slope)
    _store(out + tl.program_id(1).to(tl.int64) * rows * after, total, m, n, rows, after)


@triton.jit(do_not_specialize=["rows", "groups", "splits"])
def finish(out, bias, group, rows, after, groups, slope, parts, splits, ROWS: tl.constexpr, OUT: tl.constexpr):
    m, n = _tile(after, ROWS, OUT)
    total = tl.zeros((ROWS, OUT), tl.float32)
    for split in range(splits):
        places = (split * rows + m[:, None]) * after + n[None, :]
        total += tl.load(parts + places, (m < rows)[:, None] & (n < after)[None, :], 0.0)
    _store(out, _activate(total, m, n, bias, group, rows, after, groups, slope), m, n, rows, after)


@triton.jit(do_not_specialize=["rows", "inputs"])
def weight_product(
    out,
    feat,
    table,
    grad,
    rows,
    inputs,
    taps,
    before,
    after,
    OPERAND: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    IN: tl.constexpr,
    OUT: tl.constexpr,
):
    """out[split, tap] is the sum, over one share of the rows, of what they read through the tap times their grad."""
    c, n = _tile(after, IN, OUT)
    tap, split = tl.program_id(1), tl.program_id(2)
    total = tl.zeros((IN, OUT), tl.float32)
    for step in range(split, tl.cdiv(rows, ROWS), tl.num_programs(2)):
        m = tl.cast(step, tl.int64) * ROWS + tl.arange(0, ROWS)
        source, present = _sources(table, m, tap, rows, taps, inputs)
        x = tl.load(feat + source[None, :] * before + c[:, None], present[None, :] & (c < before)[:, None], 0.0)
        g = tl.load(grad + m[:, None] * after + n[None, :], present[:, None] & (n < after)[None, :], 0.0)
        total = tl.dot(x.to(OPERAND), g.to(OPERAND), total, input_precision=PRECISION)
    _store(out + (split * taps + tap).to(tl.int64) * before * after, total, c, n, before, after)
