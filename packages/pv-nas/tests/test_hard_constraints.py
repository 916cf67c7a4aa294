import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pv_nas import SearchError, Space, constraints, minimize
from pv_nas.boundary import Boundary
from pv_nas.strategies import STRATEGIES
from pv_nas.strategies.base import Proposal, Strategy

HUGE = {f"d{number}": range(10) for number in range(30)}
LEAST = dict.fromkeys(HUGE, 0)


class Limit:
    def __init__(self, accepts):
        self.accepts, self.calls = accepts, Counter()

    def __call__(self, choices):
        self.calls[point := tuple(choices.values())] += 1
        return self.accepts(point)


def points(result):
    return [tuple(trial.choices.values()) for trial in result.records]


def size(choices):
    return -sum(choices.values())


class Insistent(Strategy):
    def propose(self, taken):
        while (point := self.space.draw(self.random)) in taken:
            pass
        return Proposal(point)


@pytest.mark.parametrize("strategy", [*STRATEGIES, Insistent])
@settings(max_examples=4, derandomize=True, deadline=None)
@given(wanted=st.sets(st.sampled_from(list(itertools.product(range(6), range(5), "ab"))), min_size=1, max_size=14))
def test_every_feasible_point_of_a_small_space_is_found(strategy, wanted):
    space, limit = {"x": range(6), "y": range(5), "op": ["a", "b"]}, Limit(wanted.__contains__)
    result = minimize(lambda choices: choices["x"], space, strategy=strategy, feasible=limit)
    assert sorted(points(result)) == sorted(wanted)
    assert max(limit.calls.values()) == 1


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_tiny_share_is_searched_near_its_limit_with_few_calls(strategy):
    limit = Limit(lambda point: sum(point) <= 60)  # 4.8 standard deviations below the mean
    start = [dict.fromkeys(HUGE, 9), LEAST]
    found = np.array(points(minimize(size, HUGE, 40, strategy=strategy, feasible=limit, start=start)))
    assert len(found) == 40
    assert not found[0].any()
    assert found.sum(1).max() <= 60
    assert np.median(found.sum(1)) >= 50
    assert (found[:12] > 0).any(0).sum() >= 25  # the first trials are diverse
    assert max(limit.calls.values()) == 1
    assert len(limit.calls) < 40 * 10


def test_a_single_number_is_repaired_to_near_its_limit():
    class Greedy(Strategy):
        def propose(self, taken):
            return Proposal((999,))

    result = minimize(size, {"x": range(1000)}, 2, 0, Greedy, feasible=lambda own: own["x"] <= 300, start=[{"x": 0}])
    assert 300 - 1000 / 32 <= result.best["x"] <= 300


def test_a_few_points_in_a_huge_space_are_all_found(monkeypatch):
    monkeypatch.setattr(constraints, "PATIENCE", 50)
    result = minimize(size, HUGE, strategy="random", feasible=lambda choices: size(choices) >= -1, start=[LEAST])
    assert len(result.records) == 31


def test_the_default_strategy_beats_random_under_a_limit():
    space, worth = {f"d{number}": range(5) for number in range(10)}, np.arange(10)  # the best is 4 × (9 + 8 + 7)

    def regret(strategy, seed):
        limit = Limit(lambda point: sum(point) <= 12)
        return minimize(lambda own: 96 - worth @ list(own.values()), space, 50, seed, strategy, feasible=limit).value

    assert sum(regret("shsade", seed) for seed in range(3)) < sum(regret("random", seed) for seed in range(3)) / 2


def test_nothing_feasible(monkeypatch):
    with pytest.raises(SearchError, match="no point is feasible: all 9 were refused"):
        minimize(size, {"x": range(9)}, feasible=lambda _: False)
    with pytest.raises(SearchError, match="no point is feasible"):
        minimize(size, {"x": [1]}, feasible=lambda _: False)
    monkeypatch.setattr(constraints, "PATIENCE", 50)
    with pytest.raises(SearchError, match=r"none of the 51 points tried is feasible.*start="):
        minimize(size, HUGE, feasible=lambda _: False)


def test_the_boundary_of_a_sum_is_learnt():
    space, random = Space({"a": range(200), "b": range(4), "c": range(6), "op": list("xyz")}), np.random.default_rng(0)
    drawn = [space.draw(random) for _ in range(600)]
    answers = [((a, b, c, op), a / 40 + b * b - c + (3, 0, 5)[op] < 6) for a, b, c, op in drawn]
    (boundary := Boundary(space)).learn(answers[:100])
    assert 0.4 < np.mean([accepted for _, accepted in answers]) < 0.6
    assert np.mean([(boundary.excess(point) < 0) == accepted for point, accepted in answers[100:]]) > 0.85
