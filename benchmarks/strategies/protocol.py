"""How many evaluations a strategy needs. Only distinct points count. Regret is the best score less the best seen."""

from contextlib import suppress
from functools import cache

import numpy as np

from pv_nas import minimize

from ..harness import pick
from ..inputs import data_folder
from .problems import PROBLEMS

BUDGET = pick(500, 24)
TIE = 1e-4  # scores are given to four decimals


class _Enough(BaseException):
    """Ends a run early. A smaller budget would not do, as it changes the schedule of `shsade-paper`."""


@cache
def problem(name):
    return PROBLEMS[name](data_folder() / "nas")


def regrets(name, strategy, seeds, length=BUDGET):
    """(seeds, length) the regret after each evaluation. A run that finds the best score ends there."""
    return np.array([_run(problem(name), strategy, seed, length) for seed in range(seeds)])


def _run(problem, strategy, seed, length):
    found = []

    def note(trial):
        assert trial.state != "failed", trial.cause
        found.append(problem.best + trial.value)
        if len(found) == length or found[-1] < TIE / 2:
            raise _Enough

    with suppress(_Enough):
        minimize(lambda choices: -problem.score(choices), problem.space, BUDGET, seed, strategy, callback=note)
    return np.minimum.accumulate(np.pad(found, (0, length - len(found)), "edge"))


def first_match(median, level):
    """The evaluations after which a curve is at least as good as `level`, or None."""
    reached = median <= level + 1e-9
    return int(reached.argmax()) + 1 if reached.any() else None
