"""MinkUNet's inference on SemanticKITTI, geometry included, against spconv on the CPU. One thread each."""

from functools import partial

import torch

from pv_models import create_model, optimize
from pv_models.profiling import calibrating

from ..harness import Figure, Group, Target, alternate, check_close, pick
from ..inputs import real_batch

NAME = "minkunet.semantickitti"


class SparseNetworks(Group):
    cases = {
        f"MinkUNet, width {width:g}, {points:,} points": (width, points)
        for width in pick([1.0, 0.5], [0.125])
        for points in pick([120_000, 12_000], [2000])
    }
    figures = {
        "pv3d": Figure("pv3d, ms"),
        "spconv": Figure("spconv, ms"),
        "of_peer": Figure("Against spconv", "speed-up"),
    }

    @staticmethod
    def measure(width, points):
        from ..spconv_unet import SpconvMinkUNet

        torch.set_num_threads(1)
        model = create_model(NAME, width=width).eval()
        args = real_batch(model, NAME, 1, points)
        with calibrating(model):
            model(*args)
        runs = {"pv3d": partial(optimize(model), *args), "spconv": partial(SpconvMinkUNet(model), *args)}
        with torch.inference_mode():
            times = alternate(runs, lambda answers: check_close("pv3d", answers["pv3d"], answers["spconv"]))
        return times | {"of_peer": times["pv3d"] / times["spconv"]}

    @staticmethod
    def targets(width, points):
        return {"of_peer": Target("MinkUNet against spconv", 1 / 2)}
