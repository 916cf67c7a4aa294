"""The register tiles under every matrix product, written as LLVM vector code for this processor.

All compute d[r] = leaky_relu(c[r] + sum over k of a[r, k] * b[k], slope), adding in the order of k, and so give
the same bits. All operands are addresses, and all steps are in bytes.
"""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from pv_ops._lanes import broadcast, call, call_for_lanes

_features = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
# As many sums as fit in the vector registers: 16 of AVX-512's 32, 12 of AVX2's 16, 24 of Neon's 32.
# A single row needs 8 registers of sums to hide the latency of a multiply-add.
ROWS, COLUMNS, WIDE = (8, 32, 128) if "+avx512f" in _features else (6, 16, 64)
# Two bfloat16 products per lane in one instruction. Only AMD's processors, which SSE4a marks, issue it at full rate.
PAIRS = "+avx512bf16" in _features and "+sse4a" in _features

_WORD, _FLOAT = ir.IntType(64), ir.FloatType()


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


def _add_product(builder: Any, total: Any, left: Any, right: Any) -> Any:
    return call_for_lanes(builder, "fmuladd", total.type, left, right, total)


def _add_pairs(builder: Any, total: Any, left: Any, right: Any) -> Any:
    halves = [builder.bitcast(value, ir.VectorType(_BFloat(), 32)) for value in (left, right)]
    return call(builder, "x86.avx512bf16.dpbf16ps.512", total.type, total, *halves)


def _at(builder: Any, kind: Any, address: Any, *shifts: Any) -> Any:
    pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
    for shift in shifts:
        pointer = builder.gep(pointer, [_WORD(shift) if isinstance(shift, int) else shift])
    return builder.bitcast(pointer, kind.as_pointer())


class _Sums:
    """Rows of sums in registers, 16 floats at a time. c and d are lists of their addresses."""

    vector = ir.VectorType(_FLOAT, 16)

    def __init__(self, builder: Any, rows: int, columns: int, c: Any, shift: Any) -> None:
        self.builder, self.rows, self.shift, self.offsets = builder, range(rows), shift, range(0, 4 * columns, 64)
        self.sums = {key: cgutils.alloca_once_value(builder, builder.load(at, align=4)) for key, at in self._places(c)}

    def _places(self, addresses: Any) -> Any:
        for r in self.rows:
            row = self.builder.load(_at(self.builder, _WORD, addresses, 8 * r))
            for offset in self.offsets:
                yield (r, offset), _at(self.builder, self.vector, row, self.shift, offset)

    def add(self, k: Any, a: Any, a_row: Any, a_step: Any, b: Any, operation: Any) -> None:
        builder = self.builder
        along, down = builder.mul(k, a_step), builder.mul(k, _WORD(4 * WIDE))
        right = [builder.load(_at(builder, self.vector, b, down, offset), align=4) for offset in self.offsets]
        for r in self.rows:
            left = broadcast(builder, builder.load(_at(builder, _FLOAT, a, builder.mul(a_row, _WORD(r)), along)), 16)
            for offset, part in zip(self.offsets, right, strict=True):
                total = self.sums[r, offset]
                builder.store(operation(builder, builder.load(total), left, part), total)

    def store(self, d: Any, slope: Any) -> None:
        builder = self.builder
        with builder.if_else(builder.fcmp_ordered("==", slope, _FLOAT(1))) as branches:
            for branch, activate in zip(branches, (False, True), strict=True):
                with branch:
                    for key, at in self._places(d):
                        value = builder.load(self.sums[key])
                        if activate:
                            scaled = builder.fmul(value, broadcast(builder, slope, 16))
                            value = builder.select(builder.fcmp_ordered(">", value, self.vector(None)), value, scaled)
                        builder.store(value, at, align=4)


def _dense_tile(operation: Any, narrow: bool = False) -> Any:
    @intrinsic
    def tile(
        context: Any, a: Any, a_row: Any, a_step: Any, b: Any, depth: Any, c: Any, d: Any, shift: Any, slope: Any
    ) -> Any:
        """ROWS rows of COLUMNS floats, or 16 if narrow, over k < depth. The rows of b are WIDE floats apart.

        Rows of sums may lie anywhere: c and d are lists of addresses, to which `shift` is added.
        """

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            a, a_row, a_step, b, depth, c, d, shift, slope = args
            sums = _Sums(builder, ROWS, 16 if narrow else COLUMNS, c, shift)
            with cgutils.for_range(builder, depth) as loop:
                sums.add(loop.index, a, a_row, a_step, b, operation)
            sums.store(d, slope)

        return types.void(*[types.int64] * 8, types.float32), generate

    return tile


dense_tile, narrow_tile = _dense_tile(_add_product), _dense_tile(_add_product, narrow=True)
paired_tile = _dense_tile(_add_pairs) if PAIRS else dense_tile


def _sparse_tile(quarters: int) -> Any:
    @intrinsic
    def tile(context: Any, a: Any, a_step: Any, b: Any, mask: Any, c: Any, d: Any, shift: Any, slope: Any) -> Any:
        """One row of so many quarters of WIDE floats, over the k whose bit is set in mask."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            a, a_step, b, mask, c, d, shift, slope = args
            sums, rest = _Sums(builder, 1, quarters * WIDE // 4, c, shift), cgutils.alloca_once_value(builder, mask)
            body, end = builder.append_basic_block(), builder.append_basic_block()
            builder.cbranch(cgutils.is_not_null(builder, mask), body, end)
            builder.position_at_end(body)
            bits = builder.load(rest)
            sums.add(builder.cttz(bits, cgutils.true_bit), a, _WORD(0), a_step, b, _add_product)
            builder.store(bits := builder.and_(bits, builder.sub(bits, _WORD(1))), rest)
            builder.cbranch(cgutils.is_not_null(builder, bits), body, end)
            builder.position_at_end(end)
            sums.store(d, slope)

        return types.void(*[types.int64] * 7, types.float32), generate

    return tile


sparse_tile, short_sparse_tile = _sparse_tile(4), _sparse_tile(3)
