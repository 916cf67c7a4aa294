"""What a network costs on this device."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pv_models import optimize
from pv_models.profiling import calibrating
from pv_models.profiling.products import ProductMeter
from pv_models.profiling.timing import clock

REPEATS = 8


def latency_ms(fast: nn.Module, inputs: Sequence[Tensor]) -> float:
    """A call to an optimized network, with its geometry. It is the fastest of a few, as other work only adds time."""
    device, seconds = inputs[0].device, []
    with torch.inference_mode():
        for _ in range(REPEATS):
            start = clock(device)
            fast(*inputs)
            seconds.append(clock(device) - start)
    return 1e3 * min(seconds)


def multiply_adds(fast: nn.Module, inputs: Sequence[Tensor]) -> int:
    with torch.inference_mode():
        return ProductMeter(fast).run(lambda: fast(*inputs)).multiply_adds.total()


def parameters(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters())


def as_deployed(model: nn.Module, inputs: Sequence[Tensor]) -> nn.Module:
    """An untrained network through `optimize`, with as many active channels as a trained one has."""
    with calibrating(model.to(inputs[0].device)):
        model(*inputs)
    return optimize(model, graphs=False)
