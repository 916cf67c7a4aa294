"""Lanes of 16 floats for loops over channels, with loads and stores that stop at the end of a row.

Rows here are often 16 or 32 floats long. The loops that the compiler vectorises by itself spend longer
on checking for overlap and on remainders than on so little work.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pv_ops._lanes import Lanes, broadcast, call, call_for_lanes, spread

LANES = 16
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


_vector = Lanes(types.float32, LANES)


def _access(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any, Any]:
    """For array[row, column:]: a pointer, whether LANES values remain in the row, and a mask of those that do."""
    kind = signature.args[0]
    assert (kind.ndim, kind.dtype, kind.layout) == (2, types.float32, "C")
    array = context.make_array(kind)(context, builder, args[0])
    index = [context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = builder.bitcast(cgutils.get_item_pointer(context, builder, kind, array, index), _FLOATS.as_pointer())
    left = builder.trunc(builder.sub(builder.extract_value(array.shape, 1), index[1]), ir.IntType(32))
    mask = builder.icmp_signed("<", _INTS(list(range(LANES))), broadcast(builder, left, LANES))
    return pointer, builder.icmp_signed(">=", left, left.type(LANES)), mask


def _masked(builder: Any, name: str, result: Any, *args: Any) -> Any:
    return call(builder, f"masked.{name}.v{LANES}f32.p0", result, *args)


@intrinsic
def load(context: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row, column : column + LANES], with zeros past the end of the row."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, whole, mask = _access(context, builder, signature, args)
        value = cgutils.alloca_once(builder, _FLOATS)
        with builder.if_else(whole, likely=True) as (plain, partial):
            with plain:
                builder.store(builder.load(pointer, align=4), value)
            with partial:
                builder.store(_masked(builder, "load", _FLOATS, pointer, ir.IntType(32)(4), mask, _FLOATS(None)), value)
        return builder.load(value)

    return _vector(array, row, column), generate


@intrinsic
def store(context: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """array[row, column : column + LANES] = value, as far as the row goes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, whole, mask = _access(context, builder, signature, args)
        with builder.if_else(whole, likely=True) as (plain, partial):
            with plain:
                builder.store(args[3], pointer, align=4)
            with partial:
                _masked(builder, "store", ir.VoidType(), args[3], pointer, ir.IntType(32)(4), mask)

    return types.void(array, row, column, _vector), generate


@intrinsic
def splat(context: Any, value: Any) -> Any:
    return _vector(value), lambda context, builder, _, args: spread(context, builder, args[0], value, _vector)


@intrinsic
def multiply_add(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once where the processor can."""
    return _vector(_vector, _vector, _vector), lambda _, builder, __, args: call_for_lanes(
        builder, "fmuladd", _FLOATS, *args
    )


@intrinsic
def lane_sum(context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"vector.reduce.fadd.v{LANES}f32"
        return call(builder, name, ir.FloatType(), ir.FloatType()(0), args[0], fastmath=("reassoc",))

    return types.float32(_vector), generate


@intrinsic
def where_positive(context: Any, test: Any, yes: Any, no: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], _FLOATS(None)), args[1], args[2])

    return _vector(_vector, _vector, _vector), generate


@intrinsic
def nonzero_bits(context: Any, value: Any) -> Any:
    """An integer with bit i set unless lane i is zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.fcmp_unordered("!=", args[0], _FLOATS(None))
        return builder.zext(builder.bitcast(lanes, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(_vector), generate


@intrinsic
def bfloat16_pair(context: Any, high: Any, low: Any) -> Any:
    """Both rounded to bfloat16, in the two halves of each lane. With zeros for low, that is high, rounded."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def rounded(value: Any) -> Any:  # to the nearest, halves to even
            bits = builder.bitcast(value, _INTS)
            odd = builder.and_(builder.lshr(bits, _INTS(16)), _INTS(1))
            bits = builder.lshr(builder.add(bits, builder.add(odd, _INTS(0x7FFF))), _INTS(16))
            return builder.select(builder.fcmp_unordered("uno", value, value), _INTS(0x7FC0), bits)

        return builder.bitcast(builder.or_(builder.shl(rounded(args[0]), _INTS(16)), rounded(args[1])), _FLOATS)

    return _vector(_vector, _vector), generate
