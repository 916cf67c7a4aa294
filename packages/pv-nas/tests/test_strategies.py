import itertools
import math
import statistics
from functools import partial
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pv_nas import Search, minimize
from pv_nas.space import Space
from pv_nas.strategies import STRATEGIES, paper, shsade
from pv_nas.strategies.evolution import Evolution
from pv_nas.strategies.paper import PaperShsade

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SPACE = {f"n{i}": [1, 2, 3, 4, 5] for i in range(6)} | {f"op{i}": ["a", "b", "c"] for i in range(4)}
PLANTED = dict(zip(SPACE, [2, 5, 1, 3, 4, 2, *"cabc"], strict=True))


def distance(choices):
    return sum(abs(choices[k] - best) if k[0] == "n" else choices[k] != best for k, best in PLANTED.items())


def made(kind, space=SPACE, budget=None, **options):
    return kind(Space(space), np.random.default_rng(0), budget, **options)


def drive(strategy, count):
    taken = set()
    for _ in range(count):
        point, note = strategy.propose(taken)
        assert point not in taken
        taken.add(point)
        strategy.observe(point, distance(strategy.space.decode(point)), note)


@pytest.mark.parametrize(
    ("strategy", "budget", "most"),
    [
        ("shsade", 60, 0),
        ("evolution", 300, 0),
        ("shsade-paper", 500, 1),
        (partial(PaperShsade, partner="best", plain_mean=True, learning_rate=0.1), 500, 1),
    ],
)
def test_a_planted_point_is_found_long_before_random_search_finds_it(strategy, budget, most):
    def median(strategy):
        return statistics.median(minimize(distance, SPACE, budget, seed, strategy).value for seed in range(5))

    assert median(strategy) <= most < median("random") - 1


@pytest.mark.parametrize("name", STRATEGIES)
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    decisions=st.lists(st.tuples(st.sampled_from([2, 3, 7, 40, 1500]), st.booleans()), min_size=1, max_size=4),
    values=st.lists(st.floats(allow_nan=False).filter(lambda value: value > -math.inf), min_size=1, max_size=12),
    out=st.sampled_from([1, 3, 25]),
)
def test_any_results_in_any_order_give_valid_points(name, decisions, values, out):
    space = {f"x{i}": [*map(int if ordered else str, range(size))] for i, (size, ordered) in enumerate(decisions)}
    strategy, random = made(STRATEGIES[name], space), np.random.default_rng(1)
    taken, waiting = set(), []
    for value in itertools.islice(itertools.cycle(values), 25 if name == "shsade" else 70):
        while len(waiting) < out:
            point, note = strategy.propose(taken)
            assert all(type(i) is int and 0 <= i < size for i, (size, _) in zip(point, decisions, strict=True))
            if random.random() < 0.2:  # a substitute, or a user's own point
                point, note = strategy.space.draw(random), note if random.random() < 0.5 else None
            taken.add(point)
            waiting.append((point, note))
        point, note = waiting.pop(random.integers(out))
        strategy.observe(point, value, note)


def test_a_smaller_budget_gives_a_prefix():
    short, long = (minimize(distance, SPACE, budget).trials[list(SPACE)] for budget in (12, 30))
    assert short.equals(long[:12])


def test_failures_and_outliers_do_not_hide_the_best():
    def objective(choices):
        return math.nan if choices["op0"] == "a" else 1e30 if choices["n0"] == 5 else 1e-20 * distance(choices)

    results = [minimize(objective, SPACE, 100, seed) for seed in range(3)]
    assert statistics.median(result.value for result in results) <= 1e-20
    assert statistics.median((result.trials.state == "failed").sum() for result in results) < 20  # random has 33


def test_failures_by_chance_do_not_drive_the_search_from_the_best():
    def flaky(choices):
        return None if choices != PLANTED and Random(str(choices)).random() < 0.3 else distance(choices)

    assert [minimize(flaky, SPACE, 80, seed).value for seed in range(3)] == [0, 0, 0]


def test_the_papers_options_and_first_population():
    strategy = made(
        PaperShsade, {f"x{i}": range(3) for i in range(400)}, population=4, learning_rate=0.2, plain_mean=True
    )
    assert (strategy.adaptation.learning_rate, strategy.adaptation.plain_mean) == (0.2, True)
    for value in 1, 9, 2, 3, 10, 0:  # the last two challenge the worst
        strategy.select((1,) * 400, value, None)
    assert strategy.values.tolist() == [1, 0, 2, 3]
    assert (strategy.vectors.mean(), strategy.vectors.std()) == pytest.approx((0.5, 0.1), abs=0.01)


@pytest.mark.parametrize(("partner", "kept"), [("parent", [0.2, 0.4, 0.6, 0.8]), ("best", [0.6] * 4)])
def test_a_papers_generation_by_hand(monkeypatch, partner, kept):
    """Each mutant is twice the archive's vector, and so past the upper bound."""

    def donors(random, settings, parents, values, elite, pool):
        assert (elite, pool) == (2, 5)
        settings["rate"] = 0  # so one coordinate is the mutant's
        return np.full((4, 1), 4), np.full((4, 1), 2.0)

    monkeypatch.setattr(paper, "donors", donors)
    strategy = made(PaperShsade, {"x": range(9), "y": range(9)}, population=4, partner=partner)
    strategy.vectors, strategy.values = np.repeat([[0.2], [0.4], [0.6], [0.8]], 2, 1), np.array([3.0, 2, 1, 4])
    strategy.archive = np.array([[0.9, 0.9]])
    trials = [strategy.breed() for _ in range(4)]
    wanted = np.sort(np.column_stack([kept, [0.6, 0.7, 0.8, 0.9]]))
    assert np.sort([trial.note.vector for trial in trials]) == pytest.approx(wanted)
    for value in 0, -1:
        for point, note in trials:
            strategy.select(point, value, note)
    assert len(strategy.archive) == 6  # of nine


def test_long_and_wide_spaces():
    assert minimize(lambda choices: abs(choices["x"] - 3777), {"x": range(5000)}, 40).value <= 3
    wide = {f"x{i}": [0, 1, 2] for i in range(300)}
    assert minimize(lambda choices: sum(choices.values()), wide, 30).value < 230  # random draws have 300 ± 14


def test_trials_that_are_out_together_spread(monkeypatch):
    def spread(seed):
        search = Search(SPACE, seed=seed)
        for _ in range(10):
            search.tell(choices := search.ask(), distance(choices))
        points = np.array([search.space.encode(search.ask()) for _ in range(12)])
        return (points[:, None] != points).sum(2).mean()

    aware = sum(map(spread, range(3)))
    monkeypatch.setattr(shsade.Surrogate, "expect", lambda self, points: None)
    assert aware > 1.15 * sum(map(spread, range(3)))


def test_the_surrogate_is_bounded_and_the_settings_adapt():
    drive(strategy := made(shsade.Shsade), 150)
    assert (len(strategy.values), strategy.values.min(), strategy.out) == (shsade.KEPT, 0, {})
    assert strategy.adaptation.generation == 15
    assert (strategy.adaptation.memory["rate"] != 0.5).any()


def test_evolution_changes_one_decision_of_a_living_member_and_forgets_the_oldest():
    strategy = made(Evolution)
    points = [strategy.space.draw(strategy.random) for _ in range(21)]
    for value, point in enumerate(points):
        strategy.observe(point, value, None)
    changes = (np.array([strategy.propose(set()).point for _ in range(2000)])[:, None] != points).sum(2)
    assert (changes.min(1) == 1).all()
    want = [0, *(math.comb(19 - rank, 4) / math.comb(20, 5) for rank in range(20))]  # to be the best of five
    assert (changes == 1).mean(0) == pytest.approx(want, abs=0.03)


def test_a_repeat_takes_its_stored_value_until_the_twentieth(monkeypatch):
    strategy = made(Evolution)
    strategy.observe(old := (0,) * 10, 7.0, None)
    monkeypatch.setattr(strategy, "breed", lambda: (old, "note"))
    point, note = strategy.propose({old})
    assert (point != old, note, list(strategy.members)) == (True, "note", [(old, 7.0)] * 20)


def test_the_paper_replaces_parents_when_a_generation_ends():
    drive(strategy := made(PaperShsade, population=4), 4)
    vectors, values = strategy.vectors.copy(), strategy.values.copy()
    trials = [strategy.propose(set()) for _ in range(4)]
    substitute = (4, 0, 2, 1, 3, 0, 2, 1, 0, 0)
    for (point, note), value in zip(trials[:3], values[:3] + np.array([-1, 0, 1]), strict=True):
        strategy.observe(point, value, note)
    assert (strategy.vectors == vectors).all()
    strategy.observe(substitute, -5, trials[3].note)
    want = [trials[0].note.vector, trials[1].note.vector, vectors[2], [1, 0, 0.5, 0.25, 0.75, 0, 1, 0.5, 0, 0]]
    assert (strategy.vectors == want).all()
    assert sorted(strategy.archive.tolist()) == sorted(vectors[[0, 3]].tolist())  # a tie is no success
    assert strategy.adaptation.tallies[-1].sum(1).tolist() == [2, 4]


def test_the_paper_decodes_to_the_nearest_value_and_sizes_itself_by_the_budget():
    assert made(PaperShsade, {"a": range(3), "b": range(3), "c": range(5)}).decode([0.24, 0.25, 1]) == (0, 1, 4)
    sized = [made(PaperShsade, budget=budget) for budget in (None, 500, 5000, 1)]
    assert [(own.size, own.adaptation.generations) for own in sized] == [(20, 24), (20, 24), (50, 99), (20, 1)]


@pytest.mark.parametrize("options", [{"population": 3}, {"partner": "worst"}, {"learning_rate": 2}])
def test_bad_options_of_the_paper(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        made(PaperShsade, **options)
