"""Parameters and multiply-adds as the tables of PIDS and SHSADE count them.

Their profiler sees only linear and batch-norm layers. So it leaves out the weights on kernel points, and all work on
neighbours.
"""

from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pv_models.inference import optimize
from pv_models.layers.dense import Dense
from pv_models.layers.point_operator import Depthwise


class Counts(NamedTuple):
    parameters: int  # of the linear and batch-norm layers
    folded_parameters: int  # of the linear layers, each with a bias in place of its norm
    multiply_adds: int  # of the linear layers


def published_counts(model: nn.Module, *args: Any) -> Counts:
    """For a KPConv or PIDS network that is not optimized, and the arguments of a call to it."""
    fast, products = optimize(model), []

    def count(layer: nn.Module, _: Any, out: Tensor) -> None:
        products.append(len(out) * sum(weight.numel() for weight in _matrices(layer)))

    with ExitStack() as hooks, torch.no_grad():
        for layer in fast.modules():
            if _matrices(layer):
                hooks.enter_context(layer.register_forward_hook(count))
        fast(*args)
    return Counts(_parameters(model), _parameters(fast), sum(products))


def _matrices(layer: nn.Module) -> list[Tensor]:
    if isinstance(layer, Depthwise) and layer.gate is not None:
        return [layer.gate[:, :-1]]
    return [layer.weight] if isinstance(layer, Dense) else []


def _parameters(model: nn.Module) -> int:
    seen = (layer for layer in model.modules() if isinstance(layer, Dense | nn.BatchNorm1d))
    gates = (layer.gate for layer in model.modules() if isinstance(layer, Depthwise) and layer.gate is not None)
    return sum(p.numel() for layer in seen for p in layer.parameters(recurse=False)) + sum(map(torch.numel, gates))
