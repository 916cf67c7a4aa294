import itertools
import time
from types import SimpleNamespace

import pytest

from pv_nas import SearchError, minimize, read_journal, running

SPACE = {"x": range(100), "y": range(100)}


@pytest.fixture
def sleep(monkeypatch):
    """Time passes only by this function."""
    now = SimpleNamespace(seconds=0)
    monkeypatch.setattr(running, "time", SimpleNamespace(perf_counter=lambda: now.seconds))

    def sleep(seconds):
        now.seconds += seconds
        return 1

    return sleep


def test_seconds_count_over_all_sittings(sleep, tmp_path):
    def run(seconds, **more):
        result = minimize(lambda _: sleep(10), SPACE, seconds=seconds, journal=tmp_path / "j", **more)
        sleep(1000)
        return len(result.trials), result.seconds

    assert [run(0), run(0), run(25), run(25), run(45), run(99, budget=6)] == [
        (count, 10 * count) for count in (1, 1, 3, 3, 5, 6)
    ]
    assert read_journal(tmp_path / "j").seconds == 60


def test_the_time_limit_ends_a_hunt_for_a_feasible_point(sleep):
    only = {"x": 0, "y": 0}
    result = minimize(lambda _: 0, SPACE, seconds=30, feasible=lambda own: sleep(1) and own == only, start=[only])
    assert (len(result.trials), result.seconds) == (1, 30)


def test_prepare_and_callback(tmp_path):
    def prepare(choices, trials):
        return {"offset": choices["x"] + len(trials)}

    def callback(trial):
        heard.append((trial.value, len(read_journal(tmp_path / "j").trials)))

    heard = []
    for budget in 2, 3:
        options = {"prepare": prepare, "callback": callback, "journal": tmp_path / "j"}
        minimize(lambda choices, offset: offset - choices["x"], SPACE, budget, **options)
    assert heard == [(0, 1), (1, 2), (2, 3)]


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, SystemExit])
def test_interruptions_pass_through(interruption):
    def objective(_):
        raise interruption

    with pytest.raises(interruption):
        minimize(objective, SPACE)


@pytest.mark.parametrize(
    ("objective", "count", "cause"),
    [(lambda choices: choices["z"], 10, KeyError), (lambda _: 1 / 0, 200, ZeroDivisionError)],
)
def test_a_bug_does_not_burn_the_budget(objective, count, cause):
    with pytest.raises(SearchError, match=f"all {count} trials failed, the first with: {cause.__name__}") as caught:
        minimize(objective, SPACE, 5000, strategy="random")
    assert isinstance(caught.value.__cause__, cause)


def test_slow_failures_are_given_up_on_sooner(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", itertools.count(step=60).__next__)
    with pytest.raises(SearchError, match=r"all 20 trials failed.*gave None"):
        minimize(lambda _: None, SPACE, 5000, strategy="random")


@pytest.mark.parametrize("seed", range(3))
def test_an_objective_may_fail_on_most_of_the_space(seed):
    def objective(choices):
        if choices["x"] % 20 != 7:
            raise RuntimeError("out of memory")
        return choices["y"]

    result = minimize(objective, SPACE, 150, seed, "evolution")
    assert len(result.trials) == 150
    assert result.best["x"] % 20 == 7


@pytest.mark.parametrize("arguments", [{"seconds": -1}, {"seconds": float("nan")}, {"seconds": "5"}, {"ray": True}])
def test_bad_arguments(arguments):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(arguments))} must be"):
        minimize(len, SPACE, **arguments)
