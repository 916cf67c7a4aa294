import errno
import json
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest

from pv_data import PointDataError
from pv_nas import SearchError, minimize, read_journal
from pv_nas.strategies import STRATEGIES
from pv_nas.strategies.base import Proposal, Strategy

SPACE = {"x": range(9), "y": range(9), "z": range(9), "op": ["a", None, [1]]}


def objective(choices):
    if choices["y"] == 3:
        raise ValueError("é \udcff")
    return {
        "value": (choices["x"] - 6) ** 2 - choices["y"] / 3,
        "ms": choices["z"] or None,
        "stopped": choices["z"] == 5,
    }


def never(choices):
    pytest.fail("evaluated again")


def table(result):
    return result.trials.drop(columns="seconds")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run" / "trials.jsonl"


@pytest.fixture
def whole(path):
    """The table of an unbroken run, whose journal is at `path`."""
    return table(minimize(objective, SPACE, 6, journal=path))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("constrained", [False, True])
def test_a_broken_run_gives_the_trials_of_an_unbroken_one(path, strategy, constrained):
    def run(**more):
        def feasible(choices):
            asked.append(str(choices))
            return choices["x"] + choices["y"] + choices["z"] < 9

        start = [
            {"x": 8, "y": 8, "z": 8, "op": "a"},
            {"x": 0, "y": 0, "z": 0, "op": "a"},
            {"x": 1, "y": 3, "z": 0, "op": None},
        ]
        return minimize(
            objective, SPACE, 45, 1, strategy, feasible=feasible if constrained else None, start=start, **more
        )

    def interrupt(_):
        if len(read_journal(path).records) in (1, 7, 30):
            raise KeyboardInterrupt

    asked = []
    wanted, asked_once, asked = table(run()), asked, []
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            run(journal=path, callback=interrupt)
    pd.testing.assert_frame_equal(table(run(journal=path)), wanted)
    pd.testing.assert_frame_equal(table(read_journal(path)), wanted)
    assert asked == asked_once


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_larger_budget_goes_on_and_a_smaller_evaluates_nothing(path, strategy):
    minimize(objective, SPACE, 4, strategy=strategy, journal=path)
    new, wanted = [], table(minimize(objective, SPACE, 8, strategy=strategy))
    assert table(minimize(objective, SPACE, 8, strategy=strategy, journal=path, callback=new.append)).equals(wanted)
    assert len(new) == 4
    for budget in 8, 2:
        assert table(minimize(never, SPACE, budget, strategy=strategy, journal=path)).equals(wanted)


def test_stored_points_hold_when_the_strategy_has_changed(path, whole, monkeypatch):
    class Changed(Strategy):
        def propose(self, taken):
            return Proposal((0, 0, len(taken), 0), len(taken))

        def observe(self, point, value, note):
            heard.append((point[0], note))

    heard = []
    monkeypatch.setitem(STRATEGIES, "shsade", Changed)
    assert table(minimize(objective, SPACE, 7, journal=path))[:6].equals(whole)
    assert heard == list(zip([*whole["x"], 0], range(7), strict=True))


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_running_search_is_locked_and_a_killed_one_goes_on(path):
    code = """if True:
        import sys, pv_nas
        def objective(choices, number):
            if number == 2:
                print("third", flush=True)
                input()
            return choices["x"]
        prepare = lambda _, trials: {"number": len(trials)}
        pv_nas.minimize(objective, {"x": range(99)}, 6, journal=sys.argv[1], prepare=prepare)
    """
    with subprocess.Popen([sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"third\n"
            (link := path.with_name("link")).symlink_to(path)
            for name in path, link:
                with pytest.raises(PointDataError, match="in use"):
                    minimize(never, {"x": range(99)}, 6, journal=name)
            assert len(read_journal(path).trials) == 2
        finally:
            child.kill()
    assert child.returncode == -signal.SIGKILL
    new, search = [], (lambda choices: choices["x"], {"x": range(99)}, 6)
    assert table(minimize(*search, journal=path, callback=new.append)).equals(table(minimize(*search)))
    assert len(new) == 4


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text[:-1],
        lambda text: text[:-2],
        lambda text: text[:-60],
        lambda text: text[:-60] + bytes(4096),
        lambda text: text[: text.index(b"\n")],
        lambda text: b"",
        lambda text: "\n".join(json.dumps(json.loads(line), sort_keys=True) for line in text.splitlines()).encode(),
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"),
    ],
)
def test_a_torn_end_and_an_editors_habits_are_survived(path, whole, change):
    path.write_bytes(change(path.read_bytes()))
    result = minimize(objective, SPACE, 7, journal=path)
    assert table(result)[:6].equals(whole)
    assert read_journal(path).trials.equals(result.trials)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"format_version":1', b'"format_version":2,"space":3', "version 2, from a later release"),
        (b'{"format":"pv-nas journal"', b'{"format":"other"', "not the journal of a search"),
        (b'{"format"', b"x,y\n\xff", "not the journal of a search"),
        (b'"seed":0', b'"seed":"0"', "line 1 is damaged"),
        (b'["a",null,[1]]', b"[]", "line 1 is damaged"),
        (b'{"trial":2', b'{"tri', "line 4 is damaged"),
        (b'{"trial":5', b'{"tri', "line 7 is damaged"),
        (b'{"trial":2', b'{"trial":3', "line 4 is damaged: it holds trial 3, where 2 is due"),
        (b'"point":[', b'"point":[0,', "line 2 is damaged: a point is outside"),
        (b'"checked":[]', b'"checked":[[[0,0,0,-1],true]]', "a point is outside"),
        (b',"value"', b',"point":[0,0,0,0],"value"', "line 3 is damaged: its point is there twice"),
        (b'"complete"', b'"failed"', "does not fit its state"),
        (b'"ms"', b'"x"', "name of another column"),
    ],
)
def test_damage_is_named_and_left_as_it_is(path, whole, old, new, message):
    path.write_bytes(text := path.read_bytes().replace(old, new))
    for read in read_journal, lambda path: minimize(never, SPACE, journal=path):
        with pytest.raises(PointDataError, match=rf"trials\.jsonl: .*{message}"):
            read(path)
    assert path.read_bytes() == text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0, not 1"),
        ({"strategy": "random"}, "strategy was 'shsade', not 'random'"),
        ({"space": SPACE | {"x": [1, 2]}}, r"space\.x was \[0, 1, 2"),
        ({"space": SPACE | {"w": [1]}}, r"space\.w is new"),
        ({"space": dict(reversed(SPACE.items()))}, "another order"),
        ({"identity": {"data": {"files": ("a", "\udcff"), "points": 6}}}, r"\(identity\.data\.points was 5, not 6\)"),
    ],
)
def test_another_search_is_refused(path, change, message):
    same = {"space": SPACE, "budget": 3, "journal": path, "identity": {"data": {"points": 5, "files": ("a", "\udcff")}}}
    minimize(objective, **same)
    text = path.read_bytes()
    with pytest.raises(PointDataError, match=message):
        minimize(never, **same | change)
    minimize(never, **same)
    assert path.read_bytes() == text


def test_values_that_json_cannot_hold_go_on(path):
    def space():
        return {"x": [float("nan"), float("inf"), (1, 2), {3, 4}, object(), lambda: 1, lambda: 2, int]}

    minimize(lambda _: 1, space(), 5, journal=path)
    kinds = map(type, minimize(lambda _: 1, again := space(), journal=path).trials["x"])
    assert sorted(kinds, key=str) == sorted(map(type, again["x"]), key=str)


def test_failures_alone_do_not_block_a_retry(path):
    with pytest.raises(SearchError, match="all 6 trials failed"):
        minimize(lambda _: None, SPACE, 6, journal=path, identity="wrong")
    assert read_journal(path).trials["cause"].tolist() == ["the objective gave None"] * 6
    assert table(minimize(objective, SPACE, 6, journal=path)).equals(table(minimize(objective, SPACE, 6)))


def test_a_full_disk(path, whole, monkeypatch):
    def full(descriptor):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size - 20)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(PointDataError, match=r"trials\.jsonl: no space left on device"):
            minimize(objective, SPACE, 8, journal=path)
    assert table(minimize(objective, SPACE, 8, journal=path)).equals(table(minimize(objective, SPACE, 8)))


def test_paths_that_cannot_be_a_journal(path, whole):
    for wrong in path.parent, path / "below":
        with pytest.raises(PointDataError, match=wrong.name):
            minimize(never, SPACE, journal=wrong)
    with pytest.raises(PointDataError, match="no such file"):
        read_journal(path.with_name("absent"))
