"""Where a network's time, memory and multiply-adds go, layer by layer."""

import statistics
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import torch
from torch import nn

from pv_models.devices import CPU
from pv_models.profiling.memory import MemoryMeter
from pv_models.profiling.meter import ROOT
from pv_models.profiling.products import ProductMeter
from pv_models.profiling.timing import KINDS, TimeMeter, clock

__all__ = ["KINDS", "calibrating", "count_parameters", "profile"]


def profile(module: nn.Module, /, *args: Any, repeats: int = 5, **kwargs: Any) -> pd.DataFrame:
    """Measure module(*args, **kwargs) in eval mode and without gradients. The module is left as it was.

    It runs where it and its arguments are. On a GPU, each operator is waited for, so that its time is its own.

    Args:
        repeats: how many calls are timed, after one to warm up. The table is that of the median call.

    Returns:
        A row for each layer, indexed by its name; "(model)" is the module itself. A row leaves out the layers
        inside it, so columns add up to the totals. The exception is peak_mb, whose total is its maximum.

        - type, calls, parameters, multiply_adds
        - irregular_ms, dynamic_ms, computation_ms; other_ms, the Python between operators; their sum, total_ms
        - peak_mb: the most memory above the idle process while the layer ran. On the CPU it is NaN except on Linux;
          on a GPU it is what tensors take there.

        attrs["latency_ms"] is the median of as many calls that nothing watched.

    Example:
        >>> table = profile(nn.Sequential(nn.Linear(4, 8), nn.ReLU()), torch.rand(10, 4))
        >>> table.loc["0", ["parameters", "multiply_adds"]].tolist() == [40, 320]
        True
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"profile takes an nn.Module and then its arguments, not {type(module).__name__}")
    if repeats < 1:
        raise ValueError(f"repeats must be at least 1, not {repeats}")
    device = _device(*args, *kwargs.values(), *module.parameters(), *module.buffers())

    def call() -> None:
        module(*args, **kwargs)

    with _evaluating(module), torch.inference_mode():
        call()
        products = ProductMeter(module).run(call)  # first, as it also warms up the path that watched calls take
        peaks = MemoryMeter(module, device).run(call).peaks
        latencies, meters = [], []
        for _ in range(repeats):
            start = clock(device)
            call()
            latencies.append(clock(device) - start)
            meters.append(TimeMeter(module, device).run(call))
    seconds = sorted((meter.seconds for meter in meters), key=lambda spent: sum(spent.values()))[repeats // 2]

    layers = {name or ROOT: layer for name, layer in module.named_modules()}
    parameters = count_parameters(module, layers)
    rows = {
        name: {
            "type": type(layer).__name__,
            "calls": products.calls[name],
            "parameters": parameters[name],
            "multiply_adds": products.multiply_adds[name],
            **{f"{kind}_ms": 1e3 * seconds[name, kind] for kind in KINDS},
            "total_ms": 1e3 * sum(seconds[name, kind] for kind in KINDS),
            "peak_mb": peaks.get(name, torch.nan) / 1e6,
        }
        for name, layer in layers.items()
        if products.calls[name] or parameters[name]
    }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("layer")
    table.attrs["latency_ms"] = 1e3 * statistics.median(latencies)
    return table


def count_parameters(module: nn.Module, layers: Collection[str]) -> Counter[str]:
    """The module's parameters, each counted once, under the innermost of the named layers that holds it."""
    counts: Counter[str] = Counter()
    for name, parameter in module.named_parameters():
        while name and name not in layers:
            name = name.rpartition(".")[0]
        counts[name or ROOT] += parameter.numel()
    return counts


@contextmanager
def calibrating(module: nn.Module) -> Iterator[None]:
    """Batch norms adopt the statistics of a call in this block.

    Time depends on how many activations are zero. With this, random weights zero about half, as trained ones do.
    """
    norms = {norm: norm.momentum for norm in module.modules() if isinstance(norm, nn.modules.batchnorm._BatchNorm)}
    with _evaluating(module), torch.no_grad():
        try:
            for norm in norms:
                norm.train().momentum = 1.0
            yield
        finally:
            for norm, momentum in norms.items():
                norm.momentum = momentum


def _device(*values: object) -> torch.device:
    """The GPU that any of the tensors among these are on, or else the CPU."""
    devices = {value.device for value in values if isinstance(value, torch.Tensor)} - {CPU}
    if len(devices) > 1 or not all(hasattr(getattr(torch, d.type, None), "max_memory_allocated") for d in devices):
        raise ValueError(f"profile measures on the CPU or one GPU, not on {' and '.join(sorted(map(str, devices)))}")
    return devices.pop() if devices else CPU


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training
