"""The evaluations that each strategy needs to match its rivals, and the time that it takes for itself."""

import statistics
from time import process_time

import numpy as np

from pv_nas import minimize

from ..harness import Figure, Group, Target, once, pick
from ..strategies import rivals
from ..strategies.problems import HELD_OUT, PIDS, TABLES
from ..strategies.protocol import BUDGET, first_match, problem, regrets

STRATEGIES = {
    "`shsade`": "shsade",
    "screening, no adaptation": rivals.Unadapted,
    "adaptation, no screening": rivals.Unscreened,
    "neither": rivals.Neither,
    "`shsade-paper`": "shsade-paper",
    "`random`": "random",
}
REFERENCES = {"evolution": ("evolution", pick(30, 1)), "tpe": (rivals.Tpe, pick(15, 1))}  # with their seeds
SEEDS, AT = pick(30, 1), pick(200, 12)
LENGTHS = pick((50, 125, BUDGET), (BUDGET,))  # runs are made longer only if their median has not got there
TABLES, PIDS, HELD_OUT = (pick(tuple(names), tuple(names)[-1:]) for names in (TABLES, PIDS, HELD_OUT))
SETS = {"tables": TABLES, "PIDS": PIDS, "all seven": TABLES + PIDS, "held out": HELD_OUT}
LEAST = {SETS["all seven"]: (3, "seven problems"), PIDS: (5, "PIDS predictors")}
TRIALS, LONG = pick(500, 20), pick(50_000, 200)


def median_curve(name, strategy, seeds, length):
    return np.median(regrets(name, strategy, seeds, length), 0)


def reference(name, rival):
    """The rival's median regret at AT, and after how many evaluations it first has that."""
    median = once(median_curve, name, *REFERENCES[rival], AT)
    return median[-1], first_match(median, median[-1])


def needed(name, strategy, rival):
    """The evaluations to match the rival. A miss counts as the whole budget."""
    level, _ = reference(name, rival)
    matches = (first_match(once(median_curve, name, strategy, SEEDS, length), level) for length in LENGTHS)
    return next(filter(None, matches), BUDGET)


def share(names, strategy, rival):
    """Of the rival's own evaluations."""
    return statistics.geometric_mean(needed(name, strategy, rival) / reference(name, rival)[1] for name in names)


class SampleEfficiency(Group):
    cases = {name: ((name,),) for name in TABLES + PIDS} | {f"**{key}**": (SETS[key],) for key in list(SETS)[:3]}
    cases |= {name: ((name,),) for name in HELD_OUT} | {"**held out**": (HELD_OUT,)}
    figures = {
        "evolution": Figure("Evolution", "count"),
        "to_evolution": Figure("`shsade`", "count"),
        "of_evolution": Figure("Speed-up", "speed-up"),
        "tpe": Figure("TPE", "count"),
        "to_tpe": Figure("`shsade`", "count"),
        "of_tpe": Figure("Speed-up", "speed-up"),
    }

    @staticmethod
    def measure(names):
        row = {f"of_{rival}": share(names, "shsade", rival) for rival in REFERENCES}
        for rival in REFERENCES if len(names) == 1 else ():
            row |= {rival: reference(*names, rival)[1], f"to_{rival}": needed(*names, "shsade", rival)}
        return row

    @staticmethod
    def targets(names):
        if names not in LEAST:
            return {}
        least, where = LEAST[names]
        titles = {"of_evolution": "regularized evolution", "of_tpe": "TPE"}
        return {key: Target(f"Fewer evaluations than {title}, {where}", 1 / least) for key, title in titles.items()}


class StrategyParts(Group):
    cases = {title: (strategy,) for title, strategy in STRATEGIES.items()}
    figures = {key.lower().replace(" ", "_"): Figure(key[0].upper() + key[1:], "speed-up") for key in SETS}

    @staticmethod
    def measure(strategy):
        shares = [share(names, strategy, "evolution") for names in SETS.values()]
        return dict(zip(StrategyParts.figures, shares, strict=True))


def timed(strategy, budget):
    """The processor seconds of a search on the larger predictor: in all, and outside the objective."""
    (space, score, _), inside = problem(PIDS[-1]), []

    def objective(choices):
        start = process_time()
        value = -score(choices)
        inside.append(process_time() - start)
        return value

    start = process_time()
    trials = minimize(objective, space, budget, 0, strategy).trials
    seconds = process_time() - start
    assert len(trials) == budget
    return seconds, seconds - sum(inside)


class StrategyTime(Group):
    cases = {f"`{name}`": (name,) for name in ("shsade", "shsade-paper", "evolution", "random")}
    figures = {"own": Figure(f"Own time per trial, over {TRIALS}, ms"), "long": Figure(f"{LONG:,} trials in all", "s")}

    @staticmethod
    def measure(strategy):
        timed(strategy, 10)  # loads the libraries
        return {"own": timed(strategy, TRIALS)[1] / TRIALS, "long": timed(strategy, LONG)[0]}

    @staticmethod
    def targets(strategy):
        return {"own": Target("A search's own time per trial, ms", 0.01)}
