"""Corrections to Triton's interpreter.

It multiplies bfloat16 as integers, and rounds to it by cutting. Version 3.6 cannot count a loop under NumPy 2.4.
"""

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle, _patch_lang_tensor

_cast, _dot = InterpreterBuilder.cast_impl, InterpreterBuilder.create_dot


def _floats(handle):
    if handle.dtype.scalar != tl.bfloat16:
        return handle
    return TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def cast_impl(builder, source, dtype):
    if dtype.scalar != tl.bfloat16:
        return _cast(builder, _floats(source), dtype)
    return TensorHandle(torch.tensor(_floats(source).data).bfloat16().view(torch.uint16).numpy(), tl.bfloat16)


def create_dot(builder, a, b, *rest):
    return _dot(builder, _floats(a), _floats(b), *rest)


def patch_lang_tensor(tensor, scope):
    _patch_lang_tensor(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))
