"""Peak memory above the idle process, measured the same way for pv3d and plain, each in a new process."""

from functools import partial

import torch

from pv_models.profiling.memory import idle_bytes, peak_bytes

from ..contenders import PUBLISHED, WIDTHS, describe, inference, sides, training_step
from ..harness import Figure, Group, Target, fresh, once

WARM_UP = 2, 64  # enough to load the libraries and kernels, and too little to leave a large buffer behind
# A fixed threshold makes glibc return each large block when it is freed, whatever came before.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "65536"}


def first_call(work, side, network, small, args):
    run = inference(side, network) if work == "inference" else partial(training_step, network.train())
    with torch.inference_mode(work == "inference"):
        run(*small)
        network.zero_grad()
        idle = idle_bytes(device := args[0].device)
        run(*args)
    return peak_bytes(device) - idle, idle


def peak(work, side, name, width):
    """Bytes above idle during the first call at full size, and the idle bytes."""
    (network, args), (_, small) = sides(name, width)[side], sides(name, width, WARM_UP)[side]
    return fresh(first_call, work, side, network, small, args, **ALLOCATOR)


class Memory(Group):
    cases = {
        f"{work}, {describe(name, width)}": (work, name, width)
        for work in ("inference", "training")
        for name in PUBLISHED
        for width in dict.fromkeys([WIDTHS[0], WIDTHS[-1]])
    }
    figures = {
        "pv3d_idle": Figure("pv3d idle, MB", "MB"),
        "plain_idle": Figure("Plain idle, MB", "MB"),
        "pv3d": Figure("pv3d, MB", "MB"),
        "plain": Figure("Plain, MB", "MB"),
        "of_plain": Figure("Share of plain", "share"),
    }

    @staticmethod
    def measure(work, name, width):
        row = {}
        for side in "pv3d", "plain":
            row[side], row[f"{side}_idle"] = once(peak, work, side, name, width)
        return row | {"of_plain": row["pv3d"] / row["plain"]}

    @staticmethod
    def targets(work, name, width):
        return {"of_plain": Target(f"Peak memory in {work}, share of plain", 1 / 4 if work == "inference" else 1 / 2)}
