"""Build a .cu file with GCC, and launch its kernels on CPU tensors."""

import ctypes
import re
import struct
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import torch

import pv_ops

HERE = Path(__file__).parent
PROCESSORS = 6

GCC = ["g++", "-std=c++17", "-O1", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE"]
# Each load and store becomes a call into threads.cpp.
CHECKED = ["-fsanitize=kernel-address,alignment", "--param=asan-instrumentation-with-call-threshold=0"]
CHECKED += ["--param=asan-stack=0", "--param=asan-globals=0"]
POINTEES = {
    torch.float16: ["Half"],
    torch.bfloat16: ["Bfloat"],
    torch.float32: ["float", "Corner"],
    torch.float64: ["double"],
    torch.int32: ["int"],
    torch.int64: ["long long int", "long long unsigned int"],
}

_lock = threading.Lock()


def names(path):
    return re.findall(r"^KERNEL .*?(\w+)\(i64 ", path.read_text(), re.MULTILINE)


@cache
def _workshop():
    folder = tempfile.TemporaryDirectory(prefix="pv3d-emulator-")
    subprocess.run([*GCC, "-O2", "-c", HERE / "threads.cpp"], cwd=folder.name, check=True)
    return folder


@cache
def _library(path, defines):
    work = Path(tempfile.mkdtemp(dir=_workshop().name))
    lines = [f'#include "{HERE / "cuda.h"}"', f'#include "{path}"', *(f"EXPORT({name})" for name in names(path))]
    (work / "kernels.cpp").write_text("\n".join(lines))
    headers = Path(pv_ops.__file__).with_name("_gpu")
    subprocess.run([*GCC, *CHECKED, *defines, f"-I{headers}", "-c", "kernels.cpp"], cwd=work, check=True)
    link = ["g++", "-shared", "-Wl,-Bsymbolic", "-o", "kernels.so", "kernels.o", "../threads.o"]
    subprocess.run(link, cwd=work, check=True)
    library = ctypes.CDLL(str(work / "kernels.so"))
    library.launch.restype = ctypes.c_char_p
    return library


def _check_types(library, name, args):
    """The driver copies whatever bytes it is given."""
    signature = library[f"{name}_signature"]
    signature.restype = ctypes.c_char_p
    declared = re.search(r"= void ?\((.*)\)", signature().decode())[1].replace("const ", "").split(", ")
    assert len(declared) == len(args), f"{name} takes {len(declared)} arguments, not {len(args)}"
    for place, (kind, arg) in enumerate(zip(declared, args, strict=True)):
        if isinstance(arg, torch.Tensor):
            fits = arg.is_contiguous() and kind in [f"{pointee}*" for pointee in POINTEES[arg.dtype]]
        else:
            fits = kind == {int: "long long int", float: "double"}[type(arg)]
        assert fits, f"argument {place} of {name} is {kind}, not {getattr(arg, 'dtype', type(arg))}"


def launch(path, defines, name, device, grid, block, args, cooperative):
    """In place of `pv_ops._gpu.driver.launch`."""
    assert 0 < grid[0] < 2**31
    assert 0 < grid[1] < 2**16
    assert 0 < block[0] * block[1] <= 1024
    assert not cooperative or grid[0] * grid[1] <= PROCESSORS
    values = [arg.data_ptr() if isinstance(arg, torch.Tensor) else arg for arg in args]
    words = b"".join(struct.pack("d" if isinstance(value, float) else "q", value) for value in values)
    ends = [arg.data_ptr() + end for arg in args if isinstance(arg, torch.Tensor) for end in (0, arg.nbytes)]
    bounds, shape = struct.pack(f"{len(ends)}q", *ends), struct.pack("4I", *grid, *block)
    with _lock:
        library = _library(path, defines)
        _check_types(library, name, args)
        fault = library.launch(library[f"{name}_run"], words, len(args), bounds, len(ends), shape, cooperative)
    if fault:
        raise RuntimeError(f"{name}: {fault.decode()}")
