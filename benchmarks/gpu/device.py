"""The GPU, or in a rehearsal the CPU that stands in for it."""

import logging
import os
import platform
import subprocess
from contextlib import ExitStack, contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from unittest.mock import patch

import torch

from ..harness import QUICK

REHEARSAL = QUICK
DEVICE = "cpu" if REHEARSAL else "cuda"

alone = True  # False while other processes share the GPU, and its memory


class _Strict(logging.Handler):
    def emit(self, record):
        raise RuntimeError(record.getMessage())


@contextmanager
def in_use():
    """With TF32 off. A notice that something gives way to the references raises, or they would be timed in its name."""
    allow_tf32(False)
    for package in "pv_ops", "pv_models":
        logging.getLogger(package).addHandler(_Strict(logging.WARNING))
    with ExitStack() as stack:
        if REHEARSAL:
            from emulator import emulated

            stack.enter_context(emulated())
            stack.enter_context(patch("pv_models.graphs.LEAST_POINTS", 1))  # padding would take most of the time
            # With AVX-512 BF16, oneDNN's bfloat16 convolution gives a wrong weight gradient on a grid of 2^3.
            stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
        yield


def synchronize():
    if not REHEARSAL:
        torch.cuda.synchronize()


def usable():
    """Some errors, such as a read out of bounds, fail every later call in the process."""
    try:
        if torch.cuda.is_initialized():
            torch.rand(1, device="cuda").item()  # a failed capture can break the generator too
    except RuntimeError:
        return False
    return True


def allow_tf32(allowed):
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def room():
    """How many processes can compile or test at once."""
    if REHEARSAL:
        return 1
    return max(min(len(os.sched_getaffinity(0)), torch.cuda.get_device_properties(0).total_memory // 5_000_000_000), 1)


def describe():
    facts = {"gpu": None}
    if not REHEARSAL:
        gpu = torch.cuda.get_device_properties(0)
        facts = {
            "gpu": gpu.name,
            "capability": f"{gpu.major}.{gpu.minor}",
            "memory_gb": round(gpu.total_memory / 1e9),
            "driver": _output("nvidia-smi", "--id=0", "--query-gpu=driver_version", "--format=csv,noheader"),
            "cudnn": torch.backends.cudnn.version(),
        }
    return facts | {
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda,
        **{name: _version(name) for name in ("triton", "cuda-bindings", "numpy")},
        "commit": commit(),
        "inputs": "generated" if os.environ.get("PV3D_GENERATED") else "real",
    }


def commit():
    return _output("git", "describe", "--always", "--dirty", "--exclude=*", "--abbrev=8")


def _version(name):
    try:
        return version(name)
    except PackageNotFoundError:
        return None


def _output(*command):
    try:
        return subprocess.check_output(
            command, cwd=Path(__file__).parent, text=True, stderr=subprocess.DEVNULL, timeout=10
        ).strip()
    except (OSError, subprocess.SubprocessError):
        return None
