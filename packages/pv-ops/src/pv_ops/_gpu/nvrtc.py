"""Compile a .cu file to machine code, and keep the result on disk. It needs neither a GPU nor a CUDA toolkit."""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

HEADERS = sorted(Path(__file__).parent.glob("*.cuh"))
# Without fused multiply-adds, distances and voxel borders have the bits that the references give.
OPTIONS = "--std=c++17", "--fmad=false"


def cubin(path: Path, defines: tuple[str, ...], capability: tuple[int, int]) -> bytes:
    options = [*OPTIONS, *defines, "--gpu-architecture=sm_{}{}".format(*capability)]
    texts = [file.read_bytes() for file in (path, *HEADERS)]
    key = _digest(repr((texts, options, nvrtc.nvrtcVersion()[1:])).encode()).hex()
    with suppress(OSError, RuntimeError):  # RuntimeError: no home folder
        stored = (_folder() / key).read_bytes()
        if stored[:32] == _digest(stored[32:]):  # the driver would read past the end of a torn file
            return stored[32:]
    code = _compile(path, texts, options)
    with suppress(OSError, RuntimeError):
        _folder().mkdir(parents=True, exist_ok=True)
        draft = _folder() / uuid.uuid4().hex
        draft.write_bytes(_digest(code) + code)
        draft.replace(_folder() / key)
    return code


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pv3d" / "kernels"


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _compile(path: Path, texts: list[bytes], options: list[str]) -> bytes:
    name, names = f"{path.parent.name}/{path.name}", [header.name.encode() for header in HEADERS]
    program = _value(nvrtc.nvrtcCreateProgram(texts[0], name.encode(), len(names), texts[1:], names))
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])[0]:
            log = bytes(_value(nvrtc.nvrtcGetProgramLogSize(program)))
            _value(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(f"NVRTC cannot compile {name}: {log[:-1].decode()}")
        code = bytes(_value(nvrtc.nvrtcGetCUBINSize(program)))
        _value(nvrtc.nvrtcGetCUBIN(program, code))
        return code
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _value(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise RuntimeError(f"NVRTC failed with {result[0].name}")
    return result[-1]
