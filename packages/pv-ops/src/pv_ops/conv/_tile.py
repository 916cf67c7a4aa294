"""The register tile under every matrix product, written as LLVM vector code for this processor."""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from pv_ops._vector import broadcast

_features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# As many sums as fit in the vector registers: 16 of AVX-512's 32, 12 of AVX2's 16, 24 of Neon's 32.
ROWS, COLUMNS = (8, 32) if "+avx512f" in _features else (6, 16)


@intrinsic
def tile(
    context: Any, rows: Any, pitch: Any, a_step: Any, b: Any, b_step: Any, depth: Any, shift: Any, slope: Any
) -> Any:
    """d[r] = leaky_relu(c[r] + sum over k < depth of a[r, k] * b[k], slope), for ROWS rows of COLUMNS floats.

    Rows may lie anywhere: `rows` is the address of three lists of ROWS addresses, `pitch` bytes apart.
    a[r, k] is k * a_step bytes past its address, c[r] and d[r] are `shift` bytes past theirs,
    and b[k] is at b + k * b_step.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows, pitch, a_step, b, b_step, depth, shift, slope = args
        word, scalar = ir.IntType(64), ir.FloatType()
        vector = ir.VectorType(scalar, COLUMNS)
        fma = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{COLUMNS}f32"
        )

        def pointer(kind: Any, address: Any, shift: Any) -> Any:
            start = builder.inttoptr(address, ir.IntType(8).as_pointer())
            return builder.bitcast(builder.gep(start, [shift]), kind.as_pointer())

        def addresses(which: int) -> list[Any]:
            start = builder.add(rows, builder.mul(pitch, word(which)))
            return [builder.load(pointer(word, start, word(8 * r))) for r in range(ROWS)]

        a = addresses(0)
        sums = [cgutils.alloca_once_value(builder, vector([0.0] * COLUMNS)) for _ in a]
        with cgutils.for_range(builder, depth) as loop:
            right = builder.load(pointer(vector, b, builder.mul(loop.index, b_step)), align=4)
            for row, total in zip(a, sums, strict=True):
                value = builder.load(pointer(scalar, row, builder.mul(loop.index, a_step)))
                left = broadcast(builder, value, COLUMNS)
                builder.store(builder.call(fma, [left, right, builder.load(total)]), total)
        slope = broadcast(builder, slope, COLUMNS)
        for c, d, total in zip(addresses(1), addresses(2), sums, strict=True):
            value = builder.fadd(builder.load(pointer(vector, c, shift), align=4), builder.load(total))
            scaled = builder.fmul(value, slope)
            value = builder.select(builder.fcmp_ordered(">", value, scaled), value, scaled)
            builder.store(value, pointer(vector, d, shift), align=4)

    return types.void(*[types.int64] * 7, types.float32), generate
