"""Kernels as other processors and installs would build them, each in a process of its own."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pv_ops

PRODUCTS = """
import torch, pv_ops
torch.manual_seed(0)
torch.set_num_threads(1)
for rows, before, after in (1, 1, 1), (50, 33, 13), (500, 25, 32), (70, 70, 48), (70, 70, 96), (300, 203, 288):
    feat, weight = torch.randn(rows, before).relu().bfloat16().float(), torch.randn(before, after).bfloat16().float()
    for precision in "float32", "bfloat16":
        got = pv_ops.linear([feat[:, :9], feat[:, 9:]], weight, slope=0, precision=precision)
        torch.testing.assert_close(got, (feat @ weight).relu(), rtol=0, atol=1e-4)
"""
# The shapes of AVX-512, with its bfloat16 instruction spelled out as Intel's manual defines it.
WIDEST = """
from llvmlite import ir
from pv_ops.conv import _tile

def add_pairs(builder, total, left, right):
    words = ir.VectorType(ir.IntType(32), 16)
    for half in lambda bits: builder.and_(bits, words(-0x10000)), lambda bits: builder.shl(bits, words(16)):
        factors = (builder.bitcast(half(builder.bitcast(value, words)), total.type) for value in (left, right))
        total = _tile._add_product(builder, total, *factors)
    return total

_tile.ROWS, _tile.COLUMNS, _tile.WIDE, _tile.PAIRS = 8, 32, 128, True
_tile.paired_tile = _tile._dense_tile(add_pairs)
"""
ASSEMBLY = """
import numba
from pv_ops.conv import _tile

@numba.njit("void(int64, float32)")
def tiles(x, slope):
    _tile.dense_tile(x, x, x, x, x, x, x, x, slope)
    _tile.paired_tile(x, x, x, x, x, x, x, x, slope)
    _tile.sparse_tile(x, x, x, x, x, x, x, slope)

print(tiles.inspect_asm(tiles.signatures[0]))
"""
x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs the x86 code generator")


def run(code, **env):
    env = {name: str(value) for name, value in (os.environ | env).items()}
    done = subprocess.run([sys.executable, "-c", code], env=env, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_widest_tiles_are_right(tmp_path):
    run(WIDEST + PRODUCTS, NUMBA_CACHE_DIR=tmp_path, MALLOC_PERTURB_=256)  # glibc then fills new memory with NaN


@x86
@pytest.mark.parametrize(
    ("name", "features", "wanted", "unwanted"),
    [
        ("haswell", "+avx2,+fma", "ymm", "zmm"),
        ("znver4", "+avx512f,+avx512bf16,+sse4a", "vdpbf16ps", "ymm"),
    ],
)
def test_tiles_follow_the_processor(name, features, wanted, unwanted):
    assembly = run(ASSEMBLY, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)
    assert wanted in assembly
    assert unwanted not in assembly


def test_runs_where_nothing_can_be_cached(tmp_path):
    # Permissions do not stop root, so a file stands wherever a cache folder would go.
    package = shutil.copytree(Path(pv_ops.__file__).parent, tmp_path / "pv_ops", ignore=lambda *_: ["__pycache__"])
    for blocked in [*(folder / "__pycache__" for folder in package.glob("**/")), tmp_path / "home"]:
        blocked.touch()
    code = "import torch, pv_ops; print(pv_ops.__file__, pv_ops.dropout(torch.ones(99, 1), 0.5).max().item())"
    home = tmp_path / "home"
    out = run(code, PYTHONPATH=tmp_path, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR="")
    assert out.split() == [str(package / "__init__.py"), "2.0"]
    assert not list(tmp_path.rglob("*.nbi"))
