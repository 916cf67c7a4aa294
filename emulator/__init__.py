"""A stand-in for a GPU, for tests. It runs the GPU code on CPU tensors, slowly, and says nothing about its speed."""

import os
import sys
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from unittest.mock import Mock, patch

import torch

from emulator import graphs, kernels

if not torch.cuda.is_available():
    assert "triton" not in sys.modules or "TRITON_INTERPRET" in os.environ, "import the emulator before Triton"
    os.environ.setdefault("TRITON_INTERPRET", "1")


@cache
def _stand_ins():
    from triton.runtime.interpreter import InterpretedFunction, InterpreterOptions

    from emulator import interpreter

    return {
        "pv_ops._gpu.on_gpu": lambda tensor: tensor.is_cpu,
        "pv_ops._gpu.processors": lambda device: kernels.PROCESSORS,
        "pv_ops._gpu._obstacle": lambda device, triton: "",
        "pv_ops._gpu.driver.launch": graphs.recorded(kernels.launch),
        "pv_models.graphs._on_gpu": lambda tensor: tensor.is_cpu,
        "triton.runtime.interpreter.InterpretedFunction.run": graphs.recorded(InterpretedFunction.run),
        "triton.runtime.interpreter.InterpreterBuilder.cast_impl": interpreter.cast_impl,
        "triton.runtime.interpreter.InterpreterBuilder.create_dot": interpreter.create_dot,
        "triton.runtime.interpreter.interpreter_builder.options": InterpreterOptions(sanitize_overflow=False),  # slow
        "triton.runtime.interpreter._patch_lang_tensor": interpreter.patch_lang_tensor,
        "torch.cuda.CUDAGraph": graphs.Graph,
        "torch.cuda.graph": graphs.capture,
        "torch.cuda.is_current_stream_capturing": graphs.is_capturing,
        "torch.cuda.Stream": lambda device=None: Mock(),
        "torch.cuda.Event": Mock,
        "torch.cuda.current_stream": lambda device=None: Mock(),
        "torch.cuda.stream": nullcontext,
    }


@contextmanager
def emulated():
    """Make CPU tensors count as a GPU's."""
    with ExitStack() as stack:
        for name, stand_in in _stand_ins().items():
            stack.enter_context(patch(name, stand_in))
        stack.enter_context(patch("torch._C._cuda_clearCublasWorkspaces", create=True))  # CPU builds lack it
        yield
