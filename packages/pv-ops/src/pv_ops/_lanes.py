"""A few numbers of any one type as a single Numba value, in generic LLVM vectors.

Loads and stores here are not masked, as those of `_vector` are: the caller keeps every access inside its array.
Arithmetic is rounded as written, so that a distance has the same bits here as in the reference.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)([0] * lanes))


def spread(context: Any, builder: Any, value: Any, kind: Any, like: Lanes) -> Any:
    """value as lanes. A number is cast and repeated."""
    return value if kind == like else broadcast(builder, context.cast(builder, value, kind, like.dtype), like.count)


def call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    """Call the intrinsic llvm.<name>."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), args, **options)


def call_for_lanes(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    """Call the version of an intrinsic for the vector type of its first argument."""
    kind = args[0].type
    return call(builder, f"{name}.v{kind.count}{kind.element.intrinsic_name}", result, *args, **options)


def _pointer(context: Any, builder: Any, signature: Any, args: Any, lanes: Lanes) -> Any:
    kind = signature.args[0]
    assert (kind.ndim, kind.dtype, kind.layout) == (2, lanes.dtype, "C")
    index = [context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2)]
    item = cgutils.get_item_pointer(context, builder, kind, context.make_array(kind)(context, builder, args[0]), index)
    return builder.bitcast(item, context.get_value_type(lanes).as_pointer())


def _loader(count: int) -> Any:
    @intrinsic
    def load(context: Any, array: Any, row: Any, column: Any) -> Any:
        """array[row, column : column + count]"""
        lanes = Lanes(array.dtype, count)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(_pointer(context, builder, signature, args, lanes), align=4)

        return lanes(array, row, column), generate

    return load


load, load_four = _loader(LANES), _loader(4)


@intrinsic
def store(context: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _pointer(context, builder, signature, args, value), align=4)

    return types.void(array, row, column, value), generate


@intrinsic
def splat(context: Any, value: Any) -> Any:
    return Lanes(value)(value), lambda context, builder, _, args: broadcast(builder, args[0], LANES)


@intrinsic
def lane_numbers(context: Any) -> Any:
    """0, 1, ... as int32."""
    lanes = Lanes(types.int32)
    return lanes(), lambda context, *_: context.get_value_type(lanes)(list(range(LANES)))


@intrinsic
def where(context: Any, mask: Any, yes: Any, no: Any) -> Any:
    """`no` may be a number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], args[1], spread(context, builder, args[2], no, yes))

    return yes(mask, yes, no), generate


@intrinsic
def as_integer(context: Any, value: Any) -> Any:
    """The bits of a float, or of lanes of them. Floats that are not negative keep their order."""
    integer = types.Integer.from_bitwidth(getattr(value, "dtype", value).bitwidth)
    result = Lanes(integer, value.count) if isinstance(value, Lanes) else integer
    return result(value), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(result))


def _bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


@intrinsic
def bits(context: Any, mask: Any) -> Any:
    """An integer whose bit n is lane n."""
    return types.int64(mask), lambda context, builder, _, args: _bits(builder, args[0])


@intrinsic
def count(context: Any, mask: Any) -> Any:
    """How many lanes are true."""
    return types.int64(mask), lambda context, builder, _, args: builder.ctpop(_bits(builder, args[0]))


@intrinsic
def lowest_bit(context: Any, value: Any) -> Any:
    """The place of the lowest bit that is set."""
    return value(value), lambda context, builder, _, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def largest(context: Any, value: Any) -> Any:
    """The largest lane, none being NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, flags = ("fmax", ("nnan",)) if isinstance(value.dtype, types.Float) else ("smax", ())
        return call_for_lanes(builder, f"vector.reduce.{name}", args[0].type.element, args[0], fastmath=flags)

    return value.dtype(value), generate


@intrinsic
def sqrt(context: Any, value: Any) -> Any:
    return value(value), lambda context, builder, _, args: call_for_lanes(builder, "sqrt", args[0].type, args[0])


@intrinsic
def add_square(context: Any, total: Any, value: Any) -> Any:
    """total + value * value, rounded once where the processor can."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_for_lanes(builder, "fmuladd", args[0].type, args[1], args[1], args[0])

    return total(total, value), generate


def _define(operation: Any, on_floats: Callable[..., Any], on_integers: Callable[..., Any], mask: bool = False) -> None:
    """Define operation(lanes, the same lanes or a number)."""

    def result(a: Any, b: Any) -> Lanes | None:
        if isinstance(a, Lanes) and (a == b or isinstance(b, types.Number)):
            return Lanes(types.boolean, a.count) if mask else a
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = signature.args
        emit = on_floats if isinstance(a.dtype, types.Float) else on_integers
        return emit(builder, args[0], spread(context, builder, args[1], b, a))

    type_callable(operation)(lambda context: result)
    lower_builtin(operation, Lanes, types.Any)(generate)


def _define_order(operation: Any, sign: str, choice: Any = None) -> None:
    def floats(builder: Any, a: Any, b: Any) -> Any:
        return builder.fcmp_ordered(sign, a, b)

    def integers(builder: Any, a: Any, b: Any) -> Any:
        return builder.icmp_signed(sign, a, b)

    def choosing(compare: Callable[..., Any]) -> Callable[..., Any]:
        return lambda builder, a, b: builder.select(compare(builder, a, b), a, b)

    _define(operation, floats, integers, mask=True)
    if choice:
        _define(choice, choosing(floats), choosing(integers))


def minimum(a: Any, b: Any) -> Any:
    """Lane by lane, in compiled code only."""


def maximum(a: Any, b: Any) -> Any:
    """Lane by lane, in compiled code only."""


_define(operator.add, ir.IRBuilder.fadd, ir.IRBuilder.add)
_define(operator.sub, ir.IRBuilder.fsub, ir.IRBuilder.sub)
_define(operator.mul, ir.IRBuilder.fmul, ir.IRBuilder.mul)
_define(operator.and_, ir.IRBuilder.and_, ir.IRBuilder.and_)
_define_order(operator.lt, "<", minimum)
_define_order(operator.gt, ">", maximum)
_define_order(operator.eq, "==")
