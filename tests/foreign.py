"""A simulated GPU. Its tensors hold real values, refuse to meet the CPU's or NumPy, and share a limited memory.

It borrows torch's idle device type "lazy". `install` it in a process of its own, as torch cannot forget a device.
"""

import io
import json
import math
import sys
import weakref
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._pytree import tree_leaves, tree_map_only

from pv_models import cli, devices, load_model, save_model
from pv_models.profiling import profile, timing

aten = torch.ops.aten
MAY_MIX = {aten.copy_, aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_}  # as on CUDA
FACTORIES = (aten.empty.memory_format, aten.empty_strided.default)
FACTORIES += (aten.arange.default, aten.arange.start, aten.arange.start_step)


class Gpu:
    """What `torch.cuda` is to CUDA. Each operator queues a second of work, which `synchronize` waits for."""

    capacity, used, peak, queued, waited = math.inf, 0, 0, 0, 0

    def __init__(self):
        self.storages = weakref.WeakSet()

    def allocate(self, storage):
        if storage not in self.storages:
            if self.used + storage.nbytes() > self.capacity:
                raise torch.OutOfMemoryError("Tried to allocate too much")
            self.storages.add(storage)
            self.count(storage.nbytes())
            weakref.finalize(storage, self.count, -storage.nbytes())

    def count(self, size):
        self.used += size
        self.peak = max(self.peak, self.used)

    def max_memory_allocated(self, device):
        return self.peak

    def reset_peak_memory_stats(self, device):
        self.peak = self.used

    def synchronize(self, device):
        self.waited = self.queued


gpu = Gpu()


class Foreign(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        gpu.allocate(held.untyped_storage())
        with torch.inference_mode(False):  # a view of a weight must be able to share its version counter
            layout = held.shape, held.stride(), held.storage_offset()
            self = cls._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device="lazy:0")
        self.held = held
        return self

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, *args, **kwargs or {})


def _run(op, /, *args, **kwargs):
    leaves = tree_leaves((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    there = any(isinstance(tensor, Foreign) for tensor in tensors)
    if there and op.overloadpacket not in MAY_MIX and any(tensor.is_cpu and tensor.dim() for tensor in tensors):
        raise RuntimeError(f"{op} got tensors on two devices")
    if target := next((leaf for leaf in leaves if isinstance(leaf, torch.device)), None):
        there = target.type == "lazy"
        args, kwargs = tree_map_only(torch.device, lambda _: devices.CPU, (args, kwargs))
    gpu.queued += there
    given = {id(getattr(tensor, "held", tensor)): tensor for tensor in tensors if op._schema.is_mutable}
    args, kwargs = tree_map_only(Foreign, lambda tensor: tensor.held, (args, kwargs))
    out = op(*args, **kwargs)
    return tree_map_only(torch.Tensor, lambda t: given[id(t)] if id(t) in given else Foreign(t), out) if there else out


def install():
    """From now on this is the GPU that commands find."""
    torch._register_device_module("lazy", gpu)
    torch.autograd.set_multithreading_enabled(False)  # the device has no thread for backward
    sys.modules["torch.optim.optimizer"]._get_fused_kernels_supported_devices = lambda: ["cpu", "lazy"]
    torch.__future__.set_swap_module_params_on_conversion(True)  # parameters stay the same objects, as on CUDA
    gpu.library = torch.library.Library("aten", "IMPL")
    for op in FACTORIES:
        gpu.library.impl(op, partial(_run, op), "Lazy")
    gpu.library.impl("_copy_from", lambda source, to, _=False: _run(aten.copy_.default, to, source), "Lazy")
    devices._start = devices._first_usable = lambda _: torch.device("lazy:0")


def command(*args, free=math.inf, after=0):
    """Run `pv3d ... --json`, with only `free` bytes of the GPU left after so many training steps."""
    steps, modes, before = count(1), set(), gpu.used

    def stepped(*_):
        modes.add(torch.are_deterministic_algorithms_enabled())
        if next(steps) == after:
            gpu.capacity = gpu.used + free

    gpu.capacity, gpu.peak = math.inf if after else before + free, before
    out, err = io.StringIO(), io.StringIO()
    argv = patch.object(sys, "argv", ["pv3d", *map(str, args), "--json"])
    with argv, redirect_stdout(out), redirect_stderr(err), register_optimizer_step_post_hook(stepped):
        try:
            cli.main()
        except SystemExit as stop:
            code = stop.code
    gpu.capacity = math.inf
    report = json.loads(out.getvalue() or "null")
    return SimpleNamespace(code=code, report=report, err=err.getvalue(), peak=gpu.peak - before, deterministic=modes)


def save_from_there(source, target):
    save_model(load_model(source).to("lazy:0"), target)


def profile_three_layers():
    """Two operators with outputs of 4 MB and 1 MB, then an idle layer, timed by the simulated GPU's clock."""
    network = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Identity(), torch.nn.Identity())
    network[1].forward = lambda x: x.sum(1)
    with patch.object(timing, "perf_counter", lambda: gpu.waited):
        return profile(network, torch.ones(250_000, 4).to("lazy:0"), repeats=1)
