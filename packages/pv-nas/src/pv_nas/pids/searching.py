"""Search on a predictor, for accuracy at a low cost."""

import math
from collections.abc import Callable, Iterable, Sequence

from pv_nas.pids.fitting import Record, fit_predictor
from pv_nas.pids.predictor import Predictor
from pv_nas.running import minimize
from pv_nas.space import Choices
from pv_nas.workloads.base import Description, NetworkSpace

BETA = 0.2


def objective(predictor: Predictor, macs: Callable[[Choices], float], beta: float = BETA) -> Callable[[Choices], float]:
    """What the papers minimise: -(the scaled accuracy) + beta ln(multiply-adds in G)."""
    _check_beta(beta)
    return lambda choices: -float(predictor.scaled([choices])[0]) + beta * math.log(macs(choices) / 1e9)


def shortlist(
    space: NetworkSpace,
    records: Iterable[Record],
    macs: Callable[[Description], float],
    *,
    beta: float = BETA,
    strategy: str = "shsade",
    seed: int = 0,
    feasible: Callable[[Choices], bool] | None = None,
    start: Sequence[Choices] = (),
    count: int = 5,
    evaluations: int = 500,
) -> list[Choices]:
    """Fit the dense-sparse predictor, minimise the objective on it, and return up to `count` architectures, best first.

    Args:
        records: architectures with their proxy's score, as for `fit_predictor`.
        macs: the multiply-adds of a description, such as `Cost.multiply_adds`.
        evaluations: of the objective. It, `strategy`, `feasible` and `start` go to `minimize`.
    """
    _check_beta(beta)
    if min(count, evaluations) < 1:
        raise ValueError(f"count and evaluations must be at least 1, not {count} and {evaluations}")

    def cost(choices: Choices) -> float:
        return macs(space.describe(choices))

    value = objective(fit_predictor(space.values, records, cost, seed=seed), cost, beta)
    trials = minimize(value, space.values, evaluations, seed, strategy, feasible=feasible, start=start).records
    best = sorted((trial for trial in trials if trial.state == "complete"), key=lambda trial: trial.value)
    return [dict(trial.choices) for trial in best[:count]]


def _check_beta(beta: float) -> None:
    if not 0 <= beta < math.inf:
        raise ValueError(f"beta must be 0 or more, not {beta}")
