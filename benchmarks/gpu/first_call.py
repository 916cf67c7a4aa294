"""What a cold start runs. It is apart from the groups, whose imports would load Triton before the clock starts."""

import sys
from time import perf_counter

import torch

import pv_ops
from pv_models import optimize

from . import device


def first_call(kernels, model, args):
    assert "triton" not in sys.modules, "Triton was loaded before the clock started"
    with device.in_use(), pv_ops.gpu_kernels(kernels), torch.inference_mode():
        model, args = model.to(device.DEVICE), [arg.to(device.DEVICE) for arg in args]
        device.synchronize()
        start = perf_counter()
        logits = optimize(model)(*args).cpu()
        return perf_counter() - start, logits
