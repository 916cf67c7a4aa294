import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

import pv_ops


def layer(seed):
    """The output and gradients of a small voxel layer."""
    random = torch.Generator().manual_seed(seed)
    unit, feat = torch.rand(2, 3000, 3, generator=random)
    weight = torch.randn(27, 3, 20, generator=random, requires_grad=True)
    grid = pv_ops.voxel_grid(unit, 12)
    table = pv_ops.kernel_map(grid.occupied, grid.occupied)
    voxels = pv_ops.table_conv(pv_ops.voxelize(feat.requires_grad_(), grid), weight, table)
    voxels, *_ = pv_ops.batch_norm(voxels, torch.ones(20), torch.zeros(20), slope=0.1)
    out = pv_ops.devoxelize(voxels, grid)
    return [out.detach(), *torch.autograd.grad(out, [feat, weight], out.detach())]


def test_a_worker_on_one_thread_gives_the_same_bits():
    here = layer(0)  # starts this process's threads, which a forked worker must survive
    loader = DataLoader([0], batch_size=None, collate_fn=layer, num_workers=1, timeout=300)
    torch.testing.assert_close(next(iter(loader)), here, rtol=0, atol=0)


@pytest.mark.parametrize("before", ["x.exp()", "pv_ops.linear(x, x)"])
def test_a_forked_worker_that_asks_for_threads_survives(before):
    code = f"""
import torch, pv_ops
x = torch.ones(500, 500)
{before}
def multiply(_):
    torch.set_num_threads(2)
    return pv_ops.linear(x[:2], x)[0, 0].item()
loader = torch.utils.data.DataLoader([0], collate_fn=multiply, num_workers=1, timeout=120)
print(*loader)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "500.0"


@pytest.mark.parametrize(("before", "parts"), [("", "2"), ("pv_ops.linear(x, x)", "1")])
def test_a_forked_process_has_threads_unless_its_parent_used_them(before, parts):
    code = f"""
import os, torch, pv_ops
from pv_ops import _jit
torch.set_num_threads(2)
x = torch.ones(9, 9)
{before}
if os.fork():
    os.wait()
else:
    print(pv_ops.linear(x, x)[0, 0].item(), _jit._pool.parts)
"""
    env = os.environ | {"NUMBA_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split() == ["9.0", parts]


def test_threads_at_once_give_the_same_bits():
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(
            list(pool.map(layer, range(12))), [layer(seed) for seed in range(12)], rtol=0, atol=0
        )


def test_threads_at_once_without_openmp():
    code = (
        "import torch, pv_ops, concurrent.futures as c; torch.set_num_threads(2); x = torch.ones(300, 300);"
        "print(sum(c.ThreadPoolExecutor(4).map(lambda _: pv_ops.linear(x, x)[-1, -1].item(), range(100))))"
    )
    env = os.environ | {"NUMBA_THREADING_LAYER": "workqueue"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip() == "30000.0"


def test_torch_keeps_its_thread_count():
    code = (
        "import torch, pv_ops; torch.set_num_threads(2);"
        "pv_ops.linear(torch.ones(9, 2), torch.ones(2, 2)); print(torch.get_num_threads())"
    )
    env = os.environ | {"NUMBA_NUM_THREADS": "4"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip() == "2"
