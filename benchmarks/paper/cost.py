"""The latency and peak memory of one network or layer."""

from copy import deepcopy

import torch

from pv_models import create_model
from pv_models.devices import CPU
from pv_models.profiling import calibrating
from pv_models.profiling.timing import clock

from ..contenders import inference
from ..harness import QUICK, alternate, fresh, pick
from ..inputs import calibrated_twins, published_batch, real_batch, task_of
from ..suite.memory import ALLOCATOR, first_call

SLOW = 1.0  # seconds; a longer call is timed only once
WARM_UP = 1, 64
CALIBRATION_CLOUDS = 4


def shape_of(name):
    return pick(published_batch(name), (2, 256))


def shrunk(settings):
    """The settings, or in a quick run those of a tiny network."""
    if not QUICK:
        return settings
    return settings | {
        "width": max(settings.get("width", 1) / 4, 0.125),
        "resolution": settings.get("resolution", 1) / 4,
    }


def twins(name, **settings):
    return calibrated_twins(name, **{"width": 1.0} | shrunk(settings), shape=(CALIBRATION_CLOUDS, shape_of(name)[1]))


def calibrated(name, **settings):
    """Our network alone, with random weights and the statistics of real clouds."""
    if task_of(name) == "kitti":  # its mask needs balancing too
        return twins(name, **settings)[0]
    torch.manual_seed(0)
    model = small = create_model(name, **shrunk(settings)).eval()
    if name.startswith("unet3d"):  # statistics need the whole grid, which takes gigabytes at full size
        small = create_model(name, **shrunk(settings | {"resolution": 0.25})).eval()
    with calibrating(small):
        small(*real_batch(small, name, CALIBRATION_CLOUDS, shape_of(name)[1]))
    model.load_state_dict(small.state_dict())
    return model


def moved(device, network, *calls):
    """Copies on the device: of the network, and of each call's arguments."""
    return deepcopy(network).to(device), *([tensor.to(device) for tensor in args] for args in calls)


def latency_ms(device, side, network, args):
    network, args = moved(device, network, args)
    network = inference(side, network)

    def call():
        start = clock(device)
        network(*args)
        return clock(device) - start

    with torch.inference_mode():
        call()
        seconds = call()
        return 1e3 * (seconds if seconds > SLOW else alternate({side: call}, seconds=1, warm=True)[side])


def memory_mb(device, side, network, small, args, work="inference"):
    """Above the idle process, which holds the weights and the input. `small` are the arguments of a warm-up."""
    call = work, side, *moved(device, network, small, args)
    if device != CPU or QUICK:
        return first_call(*call)[0] / 1e6
    return fresh(first_call, *call, OMP_NUM_THREADS=str(torch.get_num_threads()), **ALLOCATOR)[0] / 1e6


def network_cost(device, variant):
    """At the paper's batch."""
    name, model = variant.name, calibrated(variant.name, **dict(variant.settings))
    clouds, points = shape_of(name)
    run = 1 if name.startswith("unet3d") and device == CPU else clouds  # there it takes a cloud at a time anyway
    args = real_batch(model, name, run, points)
    return {
        "batch": f"{clouds} × {points:,}" if run == clouds else f"{clouds} × {points:,}, scaled from one",
        "latency_ms": latency_ms(device, "pv3d", model, args) * clouds / run,
        "memory_mb": memory_mb(device, "pv3d", model, real_batch(model, name, *WARM_UP), args),
    }
