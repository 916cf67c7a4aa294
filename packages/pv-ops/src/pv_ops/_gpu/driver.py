"""Load and launch kernels through the CUDA driver, in the context and on the stream that torch uses."""

from collections.abc import Callable, Sequence
from ctypes import c_double, c_longlong, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch
from cuda.bindings import driver
from torch import Tensor

from pv_ops._gpu.nvrtc import cubin


def launch(
    path: Path,
    defines: tuple[str, ...],
    name: str,
    device: torch.device,
    grid: tuple[int, int],
    block: tuple[int, int],
    args: Sequence[Tensor | int | float],
    cooperative: bool,
) -> None:
    values = tuple(arg.data_ptr() if isinstance(arg, Tensor) else arg for arg in args)
    types = tuple(c_void_p if isinstance(a, Tensor) else c_double if isinstance(a, float) else c_longlong for a in args)
    stream = driver.CUstream(torch.cuda.current_stream(device).cuda_stream)
    call = _function(path, defines, name, device), *grid, 1, *block, 1, 0, stream, (values, types)
    if cooperative:
        _within(device, name, driver.cuLaunchCooperativeKernel, *call)
    else:
        _within(device, name, driver.cuLaunchKernel, *call, 0)


@cache
def load(path: Path, defines: tuple[str, ...], device: torch.device) -> Any:
    code = cubin(path, defines, torch.cuda.get_device_capability(device))
    return _within(device, f"loading {path.parent.name}/{path.name}", driver.cuModuleLoadData, code)


@cache
def _function(path: Path, defines: tuple[str, ...], name: str, device: torch.device) -> Any:
    return _within(device, name, driver.cuModuleGetFunction, load(path, defines, device), name.encode())


@cache
def _context(device: torch.device) -> Any:
    _value("starting CUDA", driver.cuInit(0))
    handle = _value("starting CUDA", driver.cuDeviceGet(device.index))
    return _value("starting CUDA", driver.cuDevicePrimaryCtxRetain(handle))


def _within(device: torch.device, what: str, call: Callable[..., tuple[Any, ...]], *args: Any) -> Any:
    """The tensors' device may not be the current one, and a new thread has none."""
    _value(what, driver.cuCtxPushCurrent(_context(device)))
    try:
        return _value(what, call(*args))
    finally:
        driver.cuCtxPopCurrent()


def _value(what: str, result: tuple[Any, ...]) -> Any:
    if status := result[0]:
        full = status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        raise (torch.OutOfMemoryError if full else RuntimeError)(f"{what} failed with {status.name}")
    return result[-1]
