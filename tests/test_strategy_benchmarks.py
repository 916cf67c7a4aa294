import math

import numpy as np
import pytest

from benchmarks.strategies import convergence, protocol, rivals
from benchmarks.strategies.predictor import Predictor
from benchmarks.strategies.problems import Problem
from pv_nas import minimize
from pv_nas.space import Space

BEST = {
    "modelnet40": "1000020011120212200022021221",
    "semantickitti": "22201221112202122000222211202100021001110000001",
}


@pytest.mark.parametrize(
    ("task", "accuracies", "costs"),
    [  # the accuracies are those of the authors' own network
        ("modelnet40", [79.1487, 83.0306, 83.5383], [2307.3125, 13506.125, 4306.625]),
        ("semantickitti", [23.2245, 27.0909, 27.2357], [12711.5625, 58902.5, 24065.5]),
    ],
)
def test_the_released_predictors_at_the_first_last_and_best_point(real_data, task, accuracies, costs):
    predictor = Predictor(real_data / "nas", task)
    space = Space(predictor.space)
    choices = [*map(space.decode, (0 * space.sizes, space.sizes - 1, [*map(int, BEST[task])]))]
    assert [*map(predictor.accuracy, choices)] == pytest.approx(accuracies, abs=1e-4)
    assert [*map(predictor.cost, choices)] == costs
    problem = protocol.problem("pids-mn40" if task == "modelnet40" else "pids-kitti")
    assert problem.best == pytest.approx(accuracies[2] - math.log(costs[2]), abs=1e-4)
    assert problem.score(choices[2]) == pytest.approx(problem.best, abs=1e-5)


@pytest.mark.parametrize(("name", "best"), [("macro-cap", 92.1667), ("channel-cap", 91.43), ("201-c100", 73.5133)])
def test_the_tables_optima(real_data, name, best):
    assert protocol.problem(name).best == pytest.approx(best)


def test_regrets_are_those_of_a_whole_search(monkeypatch):
    problem = Problem({"x": range(40)}, lambda choices: 5 - abs(choices["x"] - 9), 5)
    monkeypatch.setattr(protocol, "problem", lambda name: problem)
    whole = [minimize(lambda choices: abs(choices["x"] - 9), problem.space, 500, seed, "random") for seed in range(6)]
    assert protocol.regrets("", "random", 6, 20).tolist() == [run.trials.value.cummin()[:20].tolist() for run in whole]
    assert [protocol.first_match(np.array([3, 2, 2, 1]), level) for level in (3, 2.5, 1, 0)] == [1, 2, 4, None]


def test_pids_evolution_redraws_up_to_five_stages_of_one_parent():
    space = {f"{stage}.{gene}": range(1000) for stage in range(11) for gene in "ab"}
    trials = minimize(lambda choices: choices["0.a"], space, 400, 0, rivals.PidsEvolution).trials
    points = trials[list(space)].to_numpy()
    changed = (points[200:, None] != points[:200]).reshape(200, 200, 11, 2).any(3).sum(2)
    [parent] = set(changed.argmin(1))
    assert trials.value[parent] <= trials.value[:200].nsmallest(5).max()
    assert changed[:, parent].max() == 5


def test_the_figure_is_drawn(real_data, monkeypatch, tmp_path):
    monkeypatch.setattr(convergence, "RUNS", 1)
    monkeypatch.delitem(convergence.LINES, "shsade")  # the slowest
    convergence.redraw(tmp_path / "figure.svg")
    assert "shsade-paper" in (tmp_path / "figure.svg").read_text("utf-8")
