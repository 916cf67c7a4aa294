import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pv_nas import Result, Search, SearchError, Trial
from pv_nas.strategies import STRATEGIES
from pv_nas.strategies.base import Proposal, Strategy

SPACE = {"x": range(5), "op": ["a", "b", None], "stem": [16]}


def stubborn(heard):
    class Stubborn(Strategy):
        asked = 0

        def propose(self, taken):
            self.asked += 1
            return Proposal((0,) * len(self.space.free), self.asked)

        def observe(self, point, value, note):
            heard.append((point, value, note))

    return Stubborn


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("out", [1, 4, 99])
def test_every_point_is_given_out_once(strategy, out):
    search = Search(SPACE, strategy, budget=1000)
    while batch := [choices for _ in range(out) if (choices := search.ask())]:
        for choices in reversed(batch):
            search.tell(choices, choices["x"])
    assert len(search.trials) == len({str(trial.choices) for trial in search.trials}) == 15


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(("values", "count"), [(range(10), 25), ([7, 7], 1)])
def test_spaces_of_1e30_points_and_of_one(strategy, values, count):
    search = Search({f"d{number}": values for number in range(30)}, strategy, budget=25)
    while choices := search.ask():
        search.tell(choices, sum(choices.values()))
    assert len(search.result().trials) == count


def test_a_strategy_that_repeats_itself_is_asked_a_few_times_and_hears_of_the_substitute():
    search = Search({"x": range(50), "y": range(40)}, stubborn(heard := []))
    while choices := search.ask():
        search.tell(choices, 1)
    assert len({point for point, _, _ in heard}) == 2000
    assert [note for _, _, note in heard] == list(range(1, 6000, 3))


def test_start_and_own_points():
    start = [{"x": 4, "op": None}, {"x": 4, "op": None, "stem": 16}]
    search = Search(SPACE, stubborn(heard := []), budget=3, start=start)
    search.tell({"x": 0, "op": "a"}, None)
    assert search.ask() == {"x": 4, "op": None, "stem": 16}
    search.tell(start[0], {"value": 2, "stopped": True})
    assert heard == [((0, 0), math.inf, None), ((4, 2), 2, None)]
    assert search.ask() not in [trial.choices for trial in search.trials]
    assert search.ask() is None


@pytest.mark.parametrize(
    ("outcome", "state", "cause"),
    [
        (np.float32(2), "complete", ""),
        (np.array(2), "complete", ""),
        ({"value": 2, "stopped": False}, "complete", ""),
        ({"value": 2, "stopped": True}, "stopped", ""),
        ({"value": None, "stopped": True}, "failed", "the objective gave None"),
        (math.nan, "failed", "the objective gave nan"),
        (-math.inf, "failed", "the objective gave -inf"),
        (MemoryError("too\nwide"), "failed", "MemoryError: too wide"),
    ],
)
def test_outcomes(outcome, state, cause):
    search = Search(SPACE)
    trial = search.tell(search.ask(), outcome)
    assert (trial.state, trial.cause) == (state, cause)
    assert math.isnan(trial.value) if cause else trial.value == 2


def test_a_tensor_is_a_number():
    torch = pytest.importorskip("torch")
    search = Search(SPACE)
    assert search.tell(search.ask(), torch.tensor(2.0, requires_grad=True)).value == 2
    with pytest.raises(TypeError, match="one number"):
        search.tell(search.ask(), torch.ones(2))


@pytest.mark.parametrize(
    ("choices", "outcome", "message"),
    [
        ({"x": 0, "op": "a"}, 1, "told already"),
        ({"x": 4, "op": "a"}, 1, "not feasible"),
        ({"x": 9, "op": "a"}, 1, "'x' has no value 9"),
        ({"x": 1}, 1, "lack 'op'"),
        ({"x": 1, "opp": "a"}, 1, "did you mean 'op'"),
        ({"x": 1, "op": "a"}, "1", "one number"),
        ({"x": 1, "op": "a"}, (1, 2), "one number"),
        ({"x": 1, "op": "a"}, {"loss": 1}, "needs the key 'value'"),
        ({"x": 1, "op": "a"}, {"value": 1, "note": "fine"}, "'note' must be one number"),
        ({"x": 1, "op": "a"}, {"value": 1, "x": 2}, "cannot be named 'x'"),
        ({"x": 1, "op": "a"}, {"value": 1, "seconds": 2}, "cannot be named 'seconds'"),
    ],
)
def test_a_bad_telling_changes_nothing(choices, outcome, message):
    search = Search(SPACE, feasible=lambda choices: choices["x"] < 4)
    search.tell({"x": 0, "op": "a"}, 1)
    with pytest.raises((TypeError, ValueError), match=message):
        search.tell(choices, outcome)
    assert (len(search.trials), search.left) == (1, 14)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"strategy": "shade"}, "did you mean 'shsade'"),
        ({"strategy": "tpe"}, "choose from .*random"),
        ({"budget": 0}, "budget must be"),
        ({"budget": 2.5}, "budget must be"),
        ({"seed": None}, "seed must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        Search(SPACE, **arguments)


def test_only_complete_trials_are_best_or_on_a_front():
    search = Search({"x": range(9)})
    search.tell({"x": 0}, ValueError("too big"))
    with pytest.raises(SearchError, match="ValueError: too big"):
        search.result()
    search.tell({"x": 1}, {"value": 0, "ms": 0, "stopped": True})
    with pytest.raises(SearchError, match="no trial is complete"):
        _ = search.result().best
    assert search.result().pareto.empty
    for x, value, ms in (2, 3, 1), (3, 1, 5), (4, 3, 2), (5, 2, None), (6, 1, 5):
        search.tell({"x": x}, {"value": value, "ms": ms})
    result = search.result()
    assert (result.best, result.value) == ({"x": 3}, 1)
    assert list(result.trials) == ["x", "value", "state", "seconds", "cause", "ms"]
    assert result.trials["state"].tolist() == ["failed", "stopped", *["complete"] * 5]
    assert result.pareto["x"].tolist() == [3, 6, 2]
    assert result.front("ms")["x"].tolist() == [2]
    with pytest.raises(ValueError, match="did you mean 'ms'"):
        result.front("value", "mss")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 4).flatmap(lambda count: st.lists(st.tuples(*[st.integers(0, 4)] * count), max_size=25)))
def test_fronts_match_their_definition(rows):
    trials = [Trial({"x": 0}, row[0], "complete", dict(zip("abc", row[1:], strict=False))) for row in rows]
    beaten = [any(other != row and all(np.less_equal(other, row)) for other in rows) for row in rows]
    wanted = sorted((index for index in range(len(rows)) if not beaten[index]), key=rows.__getitem__)
    assert Result(["x"], trials, 0).pareto.index.tolist() == wanted


def test_imports_stay_light():
    code = """if True:
        import sys, pv_nas
        assert not {"numpy", "pandas"} & set(sys.modules)
        [getattr(pv_nas, name) for name in pv_nas.__all__]
        pv_nas.minimize(lambda choices: choices["x"], {"x": range(30)})
        assert not {"torch", "ray"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
