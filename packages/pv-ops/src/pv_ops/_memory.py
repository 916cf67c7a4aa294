"""Raw addresses, for kernels. An address does not keep its array alive."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pv_ops._jit import inline
from pv_ops._lanes import call


@inline
def address(array: np.ndarray) -> Any:
    return np.int64(array.ctypes.data)


@intrinsic
def floats_at(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float32)(types.int64), generate


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """Start moving a cache line into the second-level cache. Any address will do, since nothing is read."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, flag = builder.inttoptr(args[0], cgutils.voidptr_t), cgutils.int32_t
        call(builder, "prefetch.p0", ir.VoidType(), pointer, flag(0), flag(2), flag(1))

    return types.void(types.int64), generate
