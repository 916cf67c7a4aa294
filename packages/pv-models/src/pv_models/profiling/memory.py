"""Peak resident memory, as Linux counts it. So it covers torch, NumPy and Numba alike."""

import ctypes
import gc
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pv_models.profiling.meter import Meter


def idle_bytes() -> float:
    """Hand freed memory back to the system, so that using it again shows, and return what stays resident."""
    gc.collect()
    with suppress(AttributeError, OSError, TypeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
    peak_bytes()
    return peak_bytes()


def peak_bytes() -> float:
    """The most that was resident since the last call, which resets the process's record. NaN where that cannot be."""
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
        self._idle = idle_bytes()
        yield

    def settle(self) -> None:
        self.peaks[self.layer] = max(peak_bytes() - self._idle, self.peaks.get(self.layer, 0))  # keeps a NaN
