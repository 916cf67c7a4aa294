"""Ten times the points should cost about ten times the time, also when most of them crowd into one spot."""

from functools import partial

import torch

import pv_ops
from pv_models import optimize

from ..contenders import PUBLISHED, WIDTHS, networks
from ..harness import Figure, Group, Target, alternate, pick
from ..inputs import data_folder, real_scan

POINTS = pick(25_000, 500)
MOST = 15  # "about ten": a search tree's logarithm and the caches take their share
CROWD, SPOT_M = 0.9, 0.01


def cloud(points, crowded):
    pos = real_scan(data_folder(), points)
    if crowded:
        moved = torch.rand(points) < CROWD
        pos[moved] = pos[points // 2] + SPOT_M * torch.rand(int(moved.sum()), 3)
    return pos


def convolve(pos, feat, weight):
    grid = pv_ops.grid_subsample(pos, 0.5)
    table = pv_ops.submanifold_map(grid.coords, 3)
    return pv_ops.table_conv(feat[: len(table)], weight, table, check=False)


def network(pos):
    model = networks(PUBLISHED[0], WIDTHS[-1])[0]
    return partial(optimize(model), pos / pos.max(), torch.rand(len(pos), model.config.in_channels))


WORK = {  # each gives the call to time
    "knn": lambda pos: partial(pv_ops.knn, pos, pos, 16),
    "ball_query": lambda pos: partial(pv_ops.ball_query, pos, pos, 1.0, 32),
    "radius_search": lambda pos: partial(pv_ops.radius_search, pos, pos, 1.0, 32),
    "furthest_point_sample": lambda pos: partial(pv_ops.furthest_point_sample, pos, len(pos) // 4),
    "interpolate": lambda pos: partial(pv_ops.interpolate, torch.rand(len(pos[::4]), 16), pos[::4].clone(), pos),
    "subsample and convolve": lambda pos: partial(convolve, pos, torch.rand(len(pos), 16), torch.rand(27, 16, 16)),
    PUBLISHED[0]: network,
}


class Scaling(Group):
    cases = {f"{work}, {spread}": (work, spread) for work in WORK for spread in ("spread", "crowded")}
    figures = {
        "few": Figure(f"{POINTS:,} points, ms"),
        "many": Figure(f"{10 * POINTS:,} points, ms"),
        "growth": Figure("Growth", "times"),
    }

    @staticmethod
    def measure(work, spread):
        sizes = {"few": POINTS, "many": 10 * POINTS}
        runs = {size: WORK[work](cloud(points, spread == "crowded")) for size, points in sizes.items()}
        with torch.inference_mode():
            times = alternate(runs, seconds=1)
        return times | {"growth": times["many"] / times["few"]}

    @staticmethod
    def targets(work, spread):
        return {"growth": Target(f"Time for ten times the points, {spread}", MOST)}
