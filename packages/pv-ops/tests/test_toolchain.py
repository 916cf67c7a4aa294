"""What lies between the GPU kernels and a GPU: compilers, the cache, the driver, and giving way when they fail."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import emulator
import pv_ops
from pv_ops import _gpu

if sys.platform != "linux":
    pytest.skip("the tools are installed on Linux only", allow_module_level=True)

from pv_ops._gpu import nvrtc
from pv_ops._gpu.kernel import SCALARS, Kernel

ROOT = Path(emulator.__file__).parents[1]
LAUNCHERS = sorted(Path(pv_ops.__file__).parent.glob("*/_cuda.py"))
SOURCES = [path.with_name("kernels.cu") for path in LAUNCHERS if not path.with_name("_triton.py").exists()]
FLOAT = "-DSCALAR=float", "-DWIDTH=1"


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def python(*args, **env):
    done = subprocess.run([sys.executable, *args], cwd=ROOT, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("capability", [(8, 0), (9, 0)], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.parent.name)
def test_cuda_kernels_compile(source, capability):
    text, names = source.read_text(), emulator.kernels.names(source)
    assert len(names) == text.count("KERNEL") > 0
    for scalar in SCALARS.values() if "Scalar" in text else ["float"]:
        for width in (1, 4) if "packs" in text else (1,):
            code = nvrtc.cubin(source, (f"-DSCALAR={scalar}", f"-DWIDTH={width}"), capability)
            assert all(f".text.{name}\0".encode() in code for name in names)


def test_triton_kernels_compile_for_tensor_cores(tmp_path):
    out = python("-m", "emulator.cross_compile", "80", "90", TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))
    kernels = json.loads(out)
    wanted = {(name, capability) for name in ("product", "finish", "weight_product") for capability in (80, 90)}
    assert {(kernel["name"], kernel["capability"]) for kernel in kernels} == wanted
    for kernel in kernels:
        assert kernel["bytes"]
        assert kernel["shared"] <= 99 * 1024  # what sm_86 and sm_89 give a block
        assert kernel["tensor_cores"] == (kernel["name"] != "finish")


def test_the_cache_serves_only_whole_code_for_the_same_source(tmp_path, monkeypatch):
    source, compiled, compile_ = tmp_path / "kernels.cu", [], nvrtc._compile
    monkeypatch.setattr(nvrtc, "_compile", lambda *args: compiled.append(1) or compile_(*args))
    source.write_text('extern "C" __global__ void set(int* at) { *at = 1; }')
    code = nvrtc.cubin(source, (), (8, 0))
    assert (nvrtc.cubin(source, (), (8, 0)), len(compiled)) == (code, 1)
    [stored] = (tmp_path / "cache/pv3d/kernels").iterdir()
    stored.write_bytes(stored.read_bytes()[:-9])
    assert (nvrtc.cubin(source, (), (8, 0)), len(compiled)) == (code, 2)
    assert nvrtc.cubin(source, (), (9, 0)) != code
    monkeypatch.setenv("XDG_CACHE_HOME", str(source))  # where no folder can be made
    assert nvrtc.cubin(source, (), (8, 0)) == code
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    source.write_text(source.read_text().replace("1", "two"))
    with pytest.raises(RuntimeError, match=r'cannot compile .*kernels.cu.*"two" is undefined'):
        nvrtc.cubin(source, (), (8, 0))


LAUNCHES = """
import pathlib, sys, threading, types, torch
from pv_ops._gpu import driver

torch.cuda.get_device_capability = lambda device: (9, 0)
torch.cuda.current_stream = lambda device: types.SimpleNamespace(cuda_stream=2**40 * device.index)

def launch(index, block=(4, 64), cooperative=False):
    args = 2**40, torch.tensor([0.0, 2.5])[1:], -3, 0, 0.25
    kernel = pathlib.Path(sys.argv[1]), tuple(sys.argv[2:]), "drop"
    try:
        driver.launch(*kernel, torch.device("cuda", index), (7, 2), block, args, cooperative)
    except RuntimeError as error:
        print(type(error).__name__, error, flush=True)

launch(0, block=(64, 64))
launch(2)
launch(0)
threading.Thread(target=launch, args=[1], kwargs={"cooperative": True}).start()
"""


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="this torch may load the real driver")
def test_launches_reach_the_driver_on_the_tensors_device_and_stream(tmp_path):
    build = ["g++", "-shared", "-fPIC", "-o", tmp_path / "libcuda.so.1", ROOT / "emulator/libcuda.cpp"]
    subprocess.run(build, check=True)
    rest = "grid 7 2 1 block 4 64 1 shared 0: 1099511627776 2.5 -3 0 0.25"
    assert python("-c", LAUNCHES, SOURCES[0], *FLOAT, LD_LIBRARY_PATH=str(tmp_path)).splitlines() == [
        "RuntimeError drop failed with CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
        "OutOfMemoryError loading dropout/kernels.cu failed with CUDA_ERROR_OUT_OF_MEMORY",
        f"drop 0 context 100 stream 0 {rest}",
        f"drop 1 context 101 stream 1099511627776 {rest}",
    ]


@pytest.fixture
def starting(monkeypatch):
    """CPU tensors count as a GPU's, on which kernels have yet to start."""
    monkeypatch.setattr(_gpu, "on_gpu", lambda tensor: True)
    yield
    _gpu._obstacle.cache_clear()
    _gpu._notice.cache_clear()


def layer(backend="auto"):
    out = pv_ops.linear(torch.ones(3, 2), torch.ones(2, 1), backend=backend)
    return pv_ops.segment_sum(out, torch.tensor([0, 3]), backend=backend).item()


def test_an_old_gpu_takes_the_references_with_one_notice(starting, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    with pv_ops.gpu_kernels():
        assert layer() == layer() == 6
    [notice] = caplog.messages
    assert re.fullmatch("the CUDA kernels cannot start .* capability 8.0 or later; using PyTorch's .*", notice)
    with pytest.raises(RuntimeError, match="cannot start"):
        layer("cuda")


def test_without_triton_only_the_products_give_way(starting, monkeypatch, caplog):
    launched = []
    monkeypatch.setattr(_gpu, "_start_nvrtc", lambda device: None)
    monkeypatch.setattr(_gpu.driver, "launch", lambda *args: launched.append(args[2]) or emulator.kernels.launch(*args))
    monkeypatch.setitem(sys.modules, "triton", None)
    for name in "triton.language", "pv_ops.conv._cuda":
        monkeypatch.delitem(sys.modules, name, raising=False)
    with pv_ops.gpu_kernels():
        assert layer() == layer() == 6
        assert not pv_ops.has_kernels(torch.ones(1))
    assert launched == ["sum", "sum"]
    [notice] = caplog.messages
    assert notice.startswith("the Triton kernels cannot start")


@pytest.mark.skipif(torch.cuda.is_available(), reason="Triton is not interpreted")
def test_the_probe_for_triton_passes_where_it_runs():
    with emulator.emulated():
        _gpu._start_triton(torch.device("cpu"))
        with pv_ops.gpu_kernels():
            assert pv_ops.has_kernels(torch.ones(1))
            assert not pv_ops.has_kernels(torch.ones(1).double())


@pytest.mark.parametrize(("value", "wanted"), [("", _gpu.VERIFIED), ("1", True), ("0", False)])
def test_kernels_are_the_default_only_once_verified(value, wanted):
    script = """import sys, pv_ops
print(pv_ops._gpu.wanted, {'cuda', 'triton'} & set(sys.modules) - set(before))"""
    out = python("-c", f"import sys, torch; before = list(sys.modules)\n{script}", PV3D_GPU_KERNELS=value)
    assert out == f"{wanted} set()\n"


def test_tensors_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="one device, but there are cpu and meta"):
        Kernel(__file__, "any")(1, 1, torch.ones(1), torch.ones(1, device="meta"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("at[n + 1] = 0;", "outside the tensors"),
        ("at[n] = at[n - 1];", "outside the tensors"),
        ("if (n == 0) *(u64*)(at + 1) = 0;", "misaligned"),
        ("if (n % 32) warp_min(n);", "never come"),
    ],
)
def test_the_emulator_catches_mistakes(tmp_path, body, message):
    source = tmp_path / "kernels.cu"
    source.write_text(f'#include "common.cuh"\nKERNEL bad(i64 rows, float* at) {{ TAKE(n, rows, c, 1); {body} }}')
    with pytest.raises(RuntimeError, match=message):
        emulator.kernels.launch(source, FLOAT, "bad", None, (1, 1), (1, 64), [64, torch.zeros(64)], False)
    with pytest.raises(AssertionError, match=r"argument 1 of bad is float\*, not torch.int32"):
        emulator.kernels.launch(source, FLOAT, "bad", None, (1, 1), (1, 64), [64, torch.zeros(64).int()], False)


@pytest.mark.parametrize(
    "step", [int, lambda x: x.tolist(), torch.nonzero, torch.bincount, lambda x: x[x > 0], lambda x: x.new_tensor([1])]
)
def test_an_emulated_graph_refuses_the_host(step):
    x = torch.ones(1).long()
    with pytest.raises(RuntimeError, match="not permitted"), emulator.graphs.capture(emulator.graphs.Graph()):
        step(x)
