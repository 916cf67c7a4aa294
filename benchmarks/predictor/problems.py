"""Spaces with a score and a cost for each architecture: PIDS's released predictors, and tables of trained networks."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from pv_nas.pids import CLASSIFICATION, SEGMENTATION, Cost
from pv_nas.pids.cost import Level
from pv_nas.pids.predictor import DenseSparse

SPACES = {"modelnet40": CLASSIFICATION, "semantickitti": SEGMENTATION}
# What `Cost.measure` gives on the real samples: for one of the meshes, and for ten spheres of the training scans.
_LEVELS = {
    "modelnet40": [(7041, 88310, 0), (3413, 82744, 37575), (941, 30278, 21648), (216, 6669, 6290), (55, 1504, 1542)],
    "semantickitti": [
        (29574, 341500, 0),
        (14902, 244128, 142637),
        (6013, 114903, 81394),
        (2134, 43990, 35258),
        (700, 14025, 12844),
    ],
}
_SIZES = {"modelnet40": (1, 40, 1), "semantickitti": (2, 19, 10)}  # channels, classes and clouds


class Problem(NamedTuple):
    values: dict
    draw: Callable  # from a count and a generator to so many different architectures, and their scores
    macs: Callable


def released(folder, name):
    """The authors' trained predictor."""
    predictor, arrays = DenseSparse(SPACES[name].values), np.load(folder / f"pids_{name}.npz")
    state, layers = {"tokens.tables": arrays["embeddings"]}, {"top.1": "top_?0", "top.3": "top_?1", "top.5": "head_?"}
    for number, tower in enumerate(("size", "expansion")):
        state[f"towers.{number}.0.mean"] = arrays[f"{tower}_mean"]
        state[f"towers.{number}.0.variance"] = arrays[f"{tower}_var"]
        layers |= {f"towers.{number}.{1 + 2 * layer}": f"{tower}_?{layer}" for layer in range(3)}
    for ours, theirs in layers.items():
        state |= {f"{ours}.{part}": arrays[theirs.replace("?", part[0])] for part in ("weight", "bias")}
    task = json.loads((folder / "pids_space.json").read_text("utf-8"))[name]
    state["bounds"] = np.array([task["output_low"], task["output_high"]])
    predictor.load_state_dict(predictor.state_dict() | {key: torch.from_numpy(own) for key, own in state.items()})
    return predictor.eval()


def predicted(name, folder):
    space, teacher = SPACES[name], released(folder, name)
    cost = Cost(*_SIZES[name], tuple(map(Level._make, _LEVELS[name])))

    def draw(count, random):  # the spaces are too large for a repeat
        places = random.integers([len(own) for own in space.values.values()], size=(count, len(space.values)))
        drawn = [{key: own[at] for (key, own), at in zip(space.values.items(), row, strict=True)} for row in places]
        return drawn, teacher.predict(drawn)

    return Problem(space.values, draw, lambda choices: cost.multiply_adds(space.describe(choices)))


def tabled(name, score, folder):
    table = pd.read_csv(folder / f"{name}.csv.gz")
    decisions = table.filter(regex="^(layer|width|edge)")
    if name == "nas_bench_macro":  # a block is named by its kernel and expansion, as in PIDS's spaces
        parts = {"kernel": {0: 0, 1: 3, 2: 5}, "expansion": {0: 0, 1: 3, 2: 6}}
        decisions = pd.DataFrame(
            {f"{layer}_{part}": own.map(parts[part]) for layer, own in decisions.items() for part in parts}
        )
    rows = decisions.to_dict("records")
    values = {key: sorted(set(own)) for key, own in decisions.items()}
    # A layer of NAS-Bench-Macro has two decisions that always agree, so its cost goes by the first.
    keys = [key for key in values if "expansion" not in key]
    flops = dict(zip(decisions[keys].itertuples(index=False, name=None), table["flops"].tolist(), strict=True))

    def draw(count, random):
        chosen = random.choice(len(rows), count, replace=False)
        return [rows[row] for row in chosen], table[score].to_numpy()[chosen]

    return Problem(values, draw, lambda choices: flops[tuple(choices[key] for key in keys)])


PROBLEMS = {
    "PIDS ModelNet40": partial(predicted, "modelnet40"),
    "PIDS SemanticKITTI": partial(predicted, "semantickitti"),
    "NAS-Bench-Macro": partial(tabled, "nas_bench_macro", "accuracy"),
    "Channel-Bench": partial(tabled, "channel_bench_mobilenet", "accuracy"),
    "NAS-Bench-201": partial(tabled, "nas_bench_201", "accuracy_cifar100"),
}
