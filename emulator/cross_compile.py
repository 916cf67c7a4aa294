"""Compile the Triton kernels as their launchers ask for them, for GPUs that are not there. Prints JSON.

Run it as `TRITON_INTERPRET=0 python -m emulator.cross_compile 80 90`: the interpreter and the compiler cannot share a
process.
"""

import json
import sys
from unittest.mock import Mock, patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from pv_ops.conv import _cuda

PROCESSORS = 132


def launch_all():
    """Each kernel and each tile, in each arithmetic, with sizes that are and are not multiples of 16."""

    def product(rows, taps, widths, after, dtype=torch.float32, groups=0, rounded=False, backward=False):
        feats = [torch.empty(rows, width, dtype=dtype) for width in widths]
        table = torch.empty(rows, taps, dtype=torch.int32) if taps else None
        weight = torch.empty(taps or 1, sum(widths), after, dtype=dtype)
        bias = torch.empty(groups, after) if groups else torch.empty(after)
        group = torch.empty(rows, dtype=torch.int32) if groups else None
        out = _cuda.product(feats, table, weight if taps else weight[0], bias, group, 0.1, rounded, False)
        if backward:
            _cuda.weight_product(feats, table, out)

    product(20_000, 27, [128], 128, groups=27, backward=True)
    product(20_000, 0, [64, 1, 128], 256, rounded=True)
    product(100, 27, [9], 13, torch.float16, groups=27, backward=True)
    product(20_000, 0, [64], 64, torch.bfloat16, backward=True)
    product(1, 1, [1], 1)


def compile_for(capability):
    found, run = [], triton.JITFunction.run

    def compile_only(function, *args, warmup, **kwargs):
        found.append(run(function, *args, warmup=True, **kwargs))

    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(Mock(get_current_device=lambda: capability, get_current_target=lambda: target))
    with patch.object(triton.JITFunction, "run", compile_only), patch("pv_ops._gpu.processors", lambda _: PROCESSORS):
        launch_all()
    return found


def describe(kernel):
    return {
        "name": kernel.name,
        "capability": kernel.metadata.target.arch,
        "bytes": len(kernel.asm["cubin"]),
        "shared": kernel.metadata.shared,
        "tensor_cores": "mma" in kernel.asm["ptx"],
    }


if __name__ == "__main__":
    print(json.dumps([describe(kernel) for capability in sys.argv[1:] for kernel in compile_for(int(capability))]))
