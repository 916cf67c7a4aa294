"""Problems whose scores are looked up or predicted, so that a search takes seconds. A higher score is better."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from .predictor import Predictor

MACRO, CHANNEL, CELL = "nas_bench_macro", "channel_bench_mobilenet", "nas_bench_201"
OPERATIONS = ["none", "skip_connect", "avg_pool_3x3", "nor_conv_1x1", "nor_conv_3x3"]


class Problem(NamedTuple):
    space: dict
    score: Callable
    best: float  # the highest score, or the highest known


def table(file, column, folder, **caps):
    """Accuracy, less 10 points for each multiple by which a column is over its cap."""
    rows = pd.read_csv(folder / f"{file}.csv.gz")
    names = [name for name in rows if name.startswith(("layer", "width", "edge"))]
    scores = rows[column] - sum(10 * (rows[name] / cap - 1).clip(lower=0) for name, cap in caps.items())
    space = {name: OPERATIONS if file == CELL else sorted(set(rows[name])) for name in names}
    return _looked_up(space, dict(zip(rows[names].itertuples(index=False, name=None), scores, strict=True)))


def predicted(task, best, folder, penalty=1):
    predictor = Predictor(folder, task)
    # The protocol takes attention as unordered.
    space = {name: [*map(bool, own)] if "attention" in name else own for name, own in predictor.space.items()}
    return Problem(
        space, lambda choices: predictor.accuracy(choices) - penalty * math.log(predictor.cost(choices)), best
    )


def landscape(values, length, links, folder):
    """Kauffman's NK model: a sum of random terms, each of one decision and `links` others."""
    random, scores = np.random.default_rng(0), np.zeros([len(values)] * length)
    for decision in range(length):
        linked = {decision, *random.choice(np.delete(np.arange(length), decision), links, replace=False)}
        scores += random.random([len(values) if axis in linked else 1 for axis in range(length)])
    found = {tuple(values[index] for index in point): score for point, score in np.ndenumerate(scores)}
    return _looked_up({f"gene{number}": values for number in range(length)}, found)


def _looked_up(space, scores):
    return Problem(space, lambda choices: scores[tuple(choices[name] for name in space)], max(scores.values()))


# Each is made from the folder of the data.
TABLES = {
    "macro": partial(table, MACRO, "accuracy"),
    "macro-cap": partial(table, MACRO, "accuracy", flops=50e6),
    "channel-cap": partial(table, CHANNEL, "accuracy", flops=70e6),
    "201-c10": partial(table, CELL, "accuracy_cifar10"),
    "201-c100": partial(table, CELL, "accuracy_cifar100"),
}
PIDS = {
    "pids-mn40": partial(predicted, "modelnet40", 75.17035),
    "pids-kitti": partial(predicted, "semantickitti", 17.14715),
}
HELD_OUT = {  # no setting was chosen on these
    "macro-params": partial(table, MACRO, "accuracy", params=1e6),
    "channel": partial(table, CHANNEL, "accuracy"),
    "channel-params": partial(table, CHANNEL, "accuracy", params=0.6e6),
    "201-c10-cap": partial(table, CELL, "accuracy_cifar10", flops=80e6),
    "201-c100-params": partial(table, CELL, "accuracy_cifar100", params=0.5e6),
    "nk-unordered": partial(landscape, ["a", "b", "c", "d"], 8, 1),
    "nk-binary": partial(landscape, [False, True], 16, 2),
}
PROBLEMS = TABLES | PIDS | HELD_OUT
