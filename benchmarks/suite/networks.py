"""Inference of every other published network against its plain twin, geometry included."""

from functools import partial

import torch

from pv_models import list_models

from ..contenders import PUBLISHED, WIDTHS, describe, has_twin, inference, sides
from ..harness import Figure, Group, Target, alternate, check_close
from ..plain import flat

GOALS = {"pvcnn2": 3, "frustum-pvcnn": 3, "pointnet2": 2}  # times as fast as plain; the others 1
# How closely answers must agree, where not all within 1e-4.
LOOSE = {
    "pvcnn2": (4e-4, 1.0),  # with random weights, either side ends up to 1.9e-4 from the float64 answer
    "pointnet.modelnet40": (1e-3, 1.0),  # three times over, its norms magnify small differences between the clouds
    "pointcnn": (1e-4, 0.999),  # it ranks neighbours, and pykdtree orders two at the same distance its own way
    "salsanext": (1e-4, 0.999),  # rounding can move a point on a border into the next pixel, or turn a vote
    "dgcnn": (1e-2, 0.9),  # rounding decides between neighbours that are nearly as close in feature space
}


def check(name, answers):
    agreement = LOOSE.get(name) or LOOSE.get(name.partition(".")[0], ())
    check_close("pv3d", answers["pv3d"], flat(answers["plain"]), *agreement)


class Networks(Group):
    cases = {
        describe(name, width): (name, width)
        for name in list_models()
        if has_twin(name) and name not in PUBLISHED
        for width in dict.fromkeys([WIDTHS[0], WIDTHS[-1]])
    }
    figures = {
        "pv3d": Figure("pv3d, ms"),
        "plain": Figure("Plain, ms"),
        "of_plain": Figure("Against plain", "speed-up"),
    }

    @staticmethod
    def measure(name, width):
        runs = {side: partial(inference(side, network), *args) for side, (network, args) in sides(name, width).items()}
        with torch.inference_mode():
            times = alternate(runs, partial(check, name), seconds=1)
        return times | {"of_plain": times["pv3d"] / times["plain"]}

    @staticmethod
    def targets(name, width):
        goal = GOALS.get(name.partition(".")[0], 1)
        which = {3: "PVCNN++ and Frustum PVCNN", 2: "PointNet++", 1: "the other networks"}[goal]
        return {"of_plain": Target(f"Inference against plain, {which}", 1 / goal)}
