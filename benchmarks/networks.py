"""PVCNN against the same network in plain PyTorch, on real blocks, geometry included."""

import statistics
import time

import torch

from pv_models import optimize

from .inputs import data_folder, real_blocks, twins
from .plain import channels_first

CLOUDS = 8
POINTS = {"s3dis": 4096, "shapenet": 2048}
TARGETS = {("inference", "s3dis", 1.0): 3.0}  # times as fast as plain


def alternate(runs, rounds):
    """The median seconds of each run, taking turns after one call each to warm up."""
    seconds = {name: [] for name in runs}
    for _ in range(rounds + 1):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def measure(work, preset, width):
    torch.manual_seed(0)
    model, plain = twins(preset, width)
    pos = real_blocks(data_folder(), CLOUDS, POINTS[preset])
    feat, batch = torch.rand(len(pos), model.config.in_channels), torch.arange(len(pos)) // POINTS[preset]
    category = torch.arange(CLOUDS) if model.config.categories else None
    stacked = channels_first(torch.cat([pos, feat], 1), CLOUDS)
    model = optimize(model) if work == "inference" else model
    runs = {"pv3d": lambda: model(pos, feat, batch, category), "plain": lambda: plain(stacked, category)}

    with torch.inference_mode():
        want = runs["plain"]()
        error = (channels_first(runs["pv3d"](), CLOUDS) - want).abs().max() / want.abs().max()
        assert error < 1e-4, f"logits differ from plain by {error:.1e} of the largest"
        if work == "inference":
            return alternate(runs, 7)
    model.train()
    plain.train()
    return alternate({name: lambda run=run: run().square().mean().backward() for name, run in runs.items()}, 3)


class PVCNN:
    """Both sides are timed once, in turns, in `setup_cache`; the benchmarks report those times."""

    params = (["inference", "training"], list(POINTS), [1.0, 0.25])
    param_names = ("work", "preset", "width")
    timeout = 900

    def setup_cache(self):
        works, presets, widths = self.params
        return {(k, p, w): measure(k, p, w) for k in works for p in presets for w in widths}

    def track_pv3d(self, times, *case):
        return times[case]["pv3d"]

    def track_plain(self, times, *case):
        return times[case]["plain"]

    def track_share_of_plain(self, times, *case):
        """Lower is better, as asv expects. Fails where a target is missed."""
        share = times[case]["pv3d"] / times[case]["plain"]
        assert 1 / share >= TARGETS.get(case, 1), f"only {1 / share:.2f} times as fast as plain"
        return share

    track_pv3d.unit = track_plain.unit = "seconds"
    track_share_of_plain.unit = "ratio"
