import inspect
import json
import math
import re
import runpy
from datetime import UTC, datetime
from pathlib import Path

import pytest
import torch
from asv.results import Results
from asv.runner import BenchmarkResult

import pv_ops
from benchmarks import cases
from benchmarks.harness import Figure, Group, Target, alternate, check_close, timing
from benchmarks.report import results, tables
from pv_models import registry

ROOT = Path(__file__).parents[1]


class Race(Group):
    cases = {"won": (0.25,), "lost": (0.8,), "broken": (None,)}
    figures = {"ours": Figure("Ours, ms"), "absent": Figure("Absent"), "ratio": Figure("Lead", "speed-up")}

    @staticmethod
    def measure(seconds):
        with Path("calls").open("a") as calls:
            calls.write("x")
        return {"ours": seconds, "ratio": seconds / 1.0}

    @staticmethod
    def targets(seconds):
        return {"ratio": Target("The race", 1 / 2)}


@pytest.fixture
def race(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    threads = torch.get_num_threads()
    yield Race()
    torch.set_num_threads(threads)


def test_every_public_operator_has_a_case():
    public = {name for name in pv_ops.__all__ if inspect.isfunction(getattr(pv_ops, name))}
    assert {case.partition(",")[0] for case in cases.CASES} == public - {
        "check_features",
        "check_points",
        "gpu_kernels",
        "has_kernels",
    }


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_a_model_joins_by_being_registered(monkeypatch, real_data, race):
    network, presets = registry.FAMILIES["pvcnn"]
    monkeypatch.setitem(
        registry.FAMILIES, "new", registry.Family(network, {"tiny": presets["scan"].scaled(0.25, 0.25)})
    )
    models = runpy.run_module("benchmarks.suite.models")["Models"]
    [case] = [case for case in models.params[0] if case.startswith("new.tiny")]
    assert models.row(case).keys() == models.figures.keys()


def test_a_miss_fails_and_keeps_its_figures(race):
    assert race.track_target(None, "won") == 0
    with pytest.raises(SystemExit, match=r"The race: 1\.25× misses the target of 2\.00×"):
        race.track_target(None, "lost")
    assert race.track_ours(None, "lost") == 0.8
    assert math.isnan(race.track_absent(None, "lost"))
    for track in race.track_ours, race.track_target:
        with pytest.raises(RuntimeError, match="TypeError"):
            track(None, "broken")
    assert Path("calls").read_text() == "xxx"


def test_sides_take_turns_after_their_answers_are_checked(monkeypatch):
    calls = []
    monkeypatch.setattr(timing, "perf_counter", lambda: sum(calls))
    runs = {"a": lambda: calls.append(1) or "A", "b": lambda: calls.append(3) or "B"}
    assert alternate(runs, lambda answers: calls.append(100 * (answers == {"a": "A", "b": "B"}))) == {"a": 1, "b": 3}
    assert calls == [1, 3, 100, *[1, 3] * 3]


@pytest.mark.parametrize("wrong", [[1.0, 2.001, math.inf], [1.0, math.nan, math.inf], [1.0, 2.0, 9.0], [1.0, 2.0]])
def test_a_wrong_answer_is_caught(wrong):
    want = torch.tensor([1.0, 2.0, math.inf])
    check_close("ours", (want + 1e-4,), (want,))
    with pytest.raises(AssertionError, match="ours"):
        check_close("ours", (torch.tensor(wrong),), (want,))


def test_the_report_takes_the_latest_row_and_keeps_the_prose(tmp_path):
    machine = {"machine": "box", "cpu": "Chip", "num_cpu": "2", "python": "3.11"}
    (tmp_path / "box").mkdir()
    (tmp_path / "box/machine.json").write_text(json.dumps(machine | {"version": 1}))
    for day, commit, values in (1, "f" * 40, [0.25, 0.4, 0.1]), (2, "a" * 40, [math.nan, 0.8, None]):
        kept = Results(machine, {}, commit, 0, "3.11", "env", {})
        for name in "ours", "ratio":
            benchmark = {"name": results.prefix(Race) + name, "version": "1", "params": [list(map(repr, Race.cases))]}
            result = BenchmarkResult(values, [None] * 3, [None] * 3, 0, "", None)
            kept.add_result(benchmark, result, datetime(2026, 1, day, tzinfo=UTC))
        kept.save(tmp_path)
    rows = results.latest_rows(Race, tmp_path, "box")
    page = tables.fill(
        "Before\n<!-- table Race -->\nold\n<!-- end -->\nAfter", {"Race": tables.group_table(Race, rows)}
    )
    assert page.splitlines() == [
        "Before",
        "<!-- table Race -->",
        "|  | Ours, ms | Lead |",
        "| --- | --: | --: |",
        "| won | 250 | 4.00×, meets 2.00× |",
        "| lost | 800 | **1.25×, misses 2.00×** |",
        "| broken: **failed** |  |  |",
        "",
        "Measured at `aaaaaaaa`, `ffffffff`.",
        "<!-- end -->",
        "After",
    ]
    assert "| The race | 2.00× | 1.25× to 4.00× | **no**, 1 of 3 |" in tables.summary({Race: rows})


def test_the_page_has_a_table_for_every_group():
    marked = [name for _, name, _ in tables.MARKED.findall((ROOT / "docs/performance.md").read_text("utf-8"))]
    assert sorted(marked) == sorted([*results.groups(), "targets"])


def test_kept_results_name_no_local_path():
    files = list(ROOT.glob("benchmarks/results/**/*.json"))
    assert [file.name for file in files if re.search(r'"(/\w|[A-Z]:\\)|existing-py', file.read_text())] == []
