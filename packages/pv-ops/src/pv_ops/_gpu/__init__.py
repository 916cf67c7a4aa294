"""Whether tensors take the GPU kernels. Nothing here imports NVRTC or Triton before they are needed."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor

VERIFIED = False  # whether `python -m benchmarks.gpu` has passed on a real GPU, which makes the kernels the default

wanted = {"0": False, "1": True}.get(os.environ.get("PV3D_GPU_KERNELS", ""), VERIFIED)


@contextmanager
def gpu_kernels(enabled: bool = True) -> Iterator[None]:
    """Make backend="auto", and so every layer, take or avoid the GPU kernels. It holds for all threads.

    Outside it, the environment variable PV3D_GPU_KERNELS decides: 1 or 0.
    """
    global wanted
    before, wanted = wanted, enabled
    try:
        yield
    finally:
        wanted = before


def on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count


def starts(device: torch.device, triton: bool, required: bool) -> bool:
    """Whether the CUDA C++ kernels run on this GPU, and the Triton ones too if asked."""
    found = _obstacle(device, False) or (_obstacle(device, True) if triton else "")
    if found and required:
        raise RuntimeError(found)
    if found:
        _notice(found)
    return not found


starts._dynamo_marked_constant = True  # type: ignore[attr-defined]  # `assume_constant_result`, without its import


@cache
def _notice(obstacle: str) -> None:
    logging.getLogger("pv_ops").warning("%s; using PyTorch's operators instead", obstacle)


@cache
def _obstacle(device: torch.device, triton: bool) -> str:
    try:
        (_start_triton if triton else _start_nvrtc)(device)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # compilers and drivers fail in many ways
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        return f"the {'Triton' if triton else 'CUDA'} kernels cannot start on {device}: {cause}"
    return ""


def _start_nvrtc(device: torch.device) -> None:
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        raise RuntimeError("they need an NVIDIA GPU of compute capability 8.0 or later")
    try:
        from pv_ops._gpu import driver
    except ModuleNotFoundError as error:
        raise RuntimeError(f"they need {error.name}; install pv-ops[cuda]") from error
    driver.load(Path(__file__).parents[1] / "voxel" / "kernels.cu", ("-DSCALAR=float", "-DWIDTH=1"), device)


def _start_triton(device: torch.device) -> None:
    """Only a launch shows whether Triton finds the host compiler that it needs."""
    product = import_module("pv_ops.conv._cuda").product
    one = torch.ones(1, 1, dtype=torch.float32, device=device)
    product([one], None, one, one[0], None, 1.0, False, False)
