"""What the first prediction adds to a warm one: after installing, when kernels compile, and in any new process."""

import statistics
import sys
import tempfile
from time import perf_counter

import torch

from pv_models import optimize

from ..contenders import PUBLISHED, WIDTHS, describe, sides
from ..harness import Figure, Group, Target, fresh, pick


def added_seconds(model, args):
    """`optimize` and the first call, less a warm call."""
    assert "numba" not in sys.modules, "Numba was loaded before the clock started"
    start, seconds = perf_counter(), []
    fast = optimize(model)
    with torch.inference_mode():
        for _ in range(4):
            fast(*args)
            seconds.append(perf_counter() - start)
            start = perf_counter()
    return seconds[0] - statistics.median(seconds[1:])


class ColdStart(Group):
    cases = {describe(name, WIDTHS[-1]): (name, WIDTHS[-1]) for name in pick(PUBLISHED, PUBLISHED[:1])}
    figures = {"process": Figure("New process", "s"), "install": Figure("First after install", "s")}

    @staticmethod
    def measure(name, width):
        call = sides(name, width)["pv3d"]
        with tempfile.TemporaryDirectory() as cache:
            install, *later = [fresh(added_seconds, *call, NUMBA_CACHE_DIR=cache) for _ in range(pick(4, 2))]
        return {"install": install, "process": statistics.median(later)}

    @staticmethod
    def targets(name, width):
        return {
            "process": Target("Cold start in a new process", 1.5),
            "install": Target("Cold start after install", 30),
        }
