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
    context: Any, a_rows: Any, a_step: Any, b: Any, b_step: Any, depth: Any, c_rows: Any, c_shift: Any
) -> Any:
    """c[r, :] += sum over k < depth of a[r, k] * b[k, :], for ROWS rows of COLUMNS floats.

    Every argument is an int64; all but depth are in bytes. a_rows and c_rows point to ROWS addresses each,
    so rows may lie anywhere. a[r, k] is at a_rows[r] + k * a_step, b[k] at b + k * b_step,
    and c[r] at c_rows[r] + c_shift.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a_rows, a_step, b, b_step, depth, c_rows, c_shift = args
        word, scalar = ir.IntType(64), ir.FloatType()
        vector = ir.VectorType(scalar, COLUMNS)
        fma = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{COLUMNS}f32"
        )

        def pointer(kind: Any, address: Any, shift: Any) -> Any:
            start = builder.inttoptr(address, ir.IntType(8).as_pointer())
            return builder.bitcast(builder.gep(start, [shift]), kind.as_pointer())

        def addresses(rows: Any) -> list[Any]:
            return [builder.load(pointer(word, rows, word(8 * r))) for r in range(ROWS)]

        a = addresses(a_rows)
        sums = [cgutils.alloca_once_value(builder, vector([0.0] * COLUMNS)) for _ in a]
        with cgutils.for_range(builder, depth) as loop:
            right = builder.load(pointer(vector, b, builder.mul(loop.index, b_step)), align=4)
            for row, total in zip(a, sums, strict=True):
                value = builder.load(pointer(scalar, row, builder.mul(loop.index, a_step)))
                left = broadcast(builder, value, COLUMNS)
                builder.store(builder.call(fma, [left, right, builder.load(total)]), total)
        for row, total in zip(addresses(c_rows), sums, strict=True):
            c = pointer(vector, row, c_shift)
            builder.store(builder.fadd(builder.load(c, align=4), builder.load(total)), c, align=4)

    return types.void(*[types.int64] * 7), generate
