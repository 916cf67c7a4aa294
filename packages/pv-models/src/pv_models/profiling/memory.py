"""Peak memory. The CPU's is resident memory as Linux counts it, which covers torch, NumPy and Numba alike.

A GPU's is what tensors take, without the allocator's cache.
"""

import ctypes
import gc
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from pv_models.devices import CPU
from pv_models.profiling.meter import Meter


def idle_bytes(device: torch.device = CPU) -> float:
    """Hand freed memory back to the system, so that using it again shows, and return what stays resident."""
    gc.collect()
    with suppress(AttributeError, OSError, TypeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
    peak_bytes(device)
    return peak_bytes(device)


def peak_bytes(device: torch.device = CPU) -> float:
    """The most that was resident since the last call, which resets the process's record. NaN where that cannot be."""
    if device != CPU:
        allocator = torch.get_device_module(device)
        peak = allocator.max_memory_allocated(device)
        allocator.reset_peak_memory_stats(device)
        return peak
    try:
        status = Path("/proc/self/status").read_bytes()
        Path("/proc/self/clear_refs").write_text("5")
        return 1024 * int(re.findall(rb"VmHWM:\s*(\d+)", status)[0])
    except (OSError, IndexError):
        return math.nan


class MemoryMeter(Meter):
    """The most bytes above the idle process while each layer ran."""

    @contextmanager
    def watch(self) -> Iterator[None]:
        self.peaks: dict[str, float] = {}
        self._idle = idle_bytes(self.device)
        yield

    def settle(self) -> None:
        above = peak_bytes(self.device) - self._idle
        self.peaks[self.layer] = max(above, self.peaks.get(self.layer, 0))  # keeps a NaN
