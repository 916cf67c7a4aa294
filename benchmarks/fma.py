"""A loop of nothing but fused multiply-adds in registers: more than any matrix product can do."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

from .harness import THREADS

CHAINS = 12  # independent sums: enough to hide the latency, and few enough for 16 registers
LANES = {"AVX512": 16, "AVX2": 8}.get(torch.backends.cpu.get_cpu_capability(), 4)


@cache
def _loop():
    import numba
    from llvmlite import ir
    from numba.core import cgutils

    @numba.extending.intrinsic
    def spin(context, steps):
        def generate(context, builder, signature, args):
            vector = ir.VectorType(ir.FloatType(), LANES)
            kind = ir.FunctionType(vector, [vector] * 3)
            fma = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
            # Every lane differs, or the compiler would compute one for all.
            starts = [vector([float(chain * LANES + lane) for lane in range(LANES)]) for chain in range(CHAINS)]
            sums, factor = [cgutils.alloca_once_value(builder, start) for start in starts], vector([0.9] * LANES)
            with cgutils.for_range(builder, args[0]):
                for place in sums:
                    builder.store(builder.call(fma, [builder.load(place), factor, factor]), place)
            total = ir.FloatType()(0)
            for place in sums:
                for lane in range(LANES):
                    total = builder.fadd(total, builder.extract_element(builder.load(place), ir.IntType(32)(lane)))
            return total

        return numba.float32(steps), generate

    return numba.njit(lambda steps: spin(steps), nogil=True)


def multiply_add(count):
    """Do about `count` float32 multiply-adds, shared between the threads."""
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(_loop(), [count // (THREADS * CHAINS * LANES)] * THREADS))
