"""Compile Numba kernels, and launch them on tensors with torch's threads."""

import math
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from ctypes import addressof, c_char
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import intrinsic, register_jitable
from torch import Tensor
from torch.utils.data import get_worker_info

_HALF = torch.bfloat16, torch.float16

# glibc keeps up to twice the largest block that it has seen freed, and returns the rest of its heap to the system.
# Left at a few megabytes, that limit has every forward pass fault all its memory in again.
np.empty(31 * 2**20, np.uint8)


def jit(function: Callable[..., Any], parallel: bool = False) -> Callable[..., Any]:
    options = {"nogil": True, "error_model": "numpy", "parallel": parallel}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # no folder is writable for the cache
        return numba.njit(function, **options)


# For the helpers of inner loops, where counting references to arrays would cost more than the work.
inline = register_jitable(forceinline=True, _nrt=False, error_model="numpy")


def as_array(tensor: Tensor) -> np.ndarray:
    """A contiguous array, which shares the tensor's memory if it can. Half precision becomes float32."""
    if tensor.dtype in _HALF:
        tensor = tensor.float()
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()


class _Pool(threading.local):
    """How the calling thread runs kernels."""

    threads = parts = 1
    guard: AbstractContextManager[Any] = nullcontext()
    lock = threading.Lock()
    forked = False  # from a process whose threads had started

    def follow(self, threads: int) -> None:
        alone = self.forked or get_worker_info() is not None
        self.threads, self.parts = threads, 1 if alone else min(threads, numba.config.NUMBA_NUM_THREADS)
        if self.parts > 1:
            numba.set_num_threads(self.parts)
            torch.set_num_threads(threads)  # Numba resets the count when it starts its threads
            if numba.threading_layer() == "workqueue":  # which ends the process if two threads launch at once
                self.guard = self.lock


def _after_fork() -> None:
    with suppress(ValueError):  # raised if Numba has started no threads
        numba.threading_layer()
        _Pool.forked, _pool.parts = True, 1


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Kernel:
    """A function `kernel(parts, ...)` that shares out its work with `for part in prange(parts)`.

    Callers leave out `parts`, and pass tensors for arrays. Results must not depend on `parts`.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.parallel = jit(function, parallel=True)
        # OpenMP kills a forked process, such as a DataLoader worker, so one thread gets a build without it.
        # Numba names cache files after the function, hence the copy under another name.
        twin = FunctionType(function.__code__, function.__globals__)
        twin.__qualname__ += "_serial"
        self.serial = jit(twin)

    def __call__(self, *args: Any) -> None:
        arrays = [as_array(a) if isinstance(a, Tensor) else a for a in args]
        threads = torch.get_num_threads()
        if threads != _pool.threads:
            _pool.follow(threads)
        if _pool.parts == 1:
            self.serial(1, *arrays)
        else:
            with _pool.guard:
                self.parallel(_pool.parts, *arrays)


@jit
def share(size: int, part: int, parts: int) -> tuple[Any, Any]:
    """Start and end of one of `parts` equal shares of range(size)."""
    return size * np.int64(part) // parts, size * (np.int64(part) + 1) // parts


@jit
def make_queues(tasks: int, parts: int) -> np.ndarray:
    """A share of the tasks for each thread to `claim` from, each on its own cache line."""
    queues = np.empty((parts, 8), np.int64)
    for part in range(parts):
        queues[part, 0], queues[part, 1] = share(tasks, part, parts)
    return queues


@intrinsic
def _increment(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = args[0].type
        return builder.atomic_rmw("add", builder.inttoptr(args[0], word.as_pointer()), word(1), "monotonic")

    return numba.int64(numba.int64), generate


@jit
def claim(queues: np.ndarray, part: int) -> int:
    """The next task, or -1. A thread that has done its own share helps the others, as cores differ in speed."""
    for turn in range(len(queues)):
        queue = queues[(part + turn) % len(queues)]
        task = _increment(np.int64(queue.ctypes.data))
        if task < queue[1]:
            return task
    return -1


def empty(*shape: int, dtype: type = np.float32) -> Tensor:
    """A tensor aligned to cache lines. NumPy asks for huge pages, which saves most page faults."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return torch.from_numpy(np.ndarray(shape, dtype, raw, -addressof(c_char.from_buffer(raw.data)) % 64))
