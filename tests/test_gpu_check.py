"""What `python -m benchmarks.gpu` makes of failures. CI rehearses its groups."""

# ruff: noqa: RUF012

import json
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from benchmarks import inputs
from benchmarks.gpu import child, device, models, parity, race, results, schedule
from benchmarks.harness import Figure, Target
from pv_models import create_model
from pv_ops import to_unit_cube, voxel_grid

ROOT = Path(__file__).parents[1]
ANSWERS = {
    "right": lambda: torch.ones(1),
    "wrong": lambda: torch.zeros(1),
    "raises": Mock(side_effect=AssertionError("its own")),
    "crashes": os.abort,
}


class Faulty(race.Race):
    """Ours fails in every way."""

    cases = {name: (name,) for name in ("wrong", "crashes", "raises", "right")}
    figures = {"ours": Figure("Ours"), "plain": Figure("Plain"), "lead": Figure("Lead", "speed-up")}
    ratios = {"lead": ("ours", "plain")}

    @staticmethod
    def sides(name):
        check = race.agrees(torch.ones(1), "float32")
        return {"ours": race.side(ANSWERS[name], check), "plain": race.side(ANSWERS["right"], check)}

    @staticmethod
    def targets(name):
        return {"lead": Target("The race", 1 / 2)}


@pytest.fixture
def kept(tmp_path, monkeypatch):
    """kept(*steps) are results as on a GPU."""
    machine = {"gpu": "Chip", "torch": "2", "triton": "3", "commit": None, "inputs": "generated"}
    monkeypatch.setattr(device, "describe", lambda: machine)
    monkeypatch.setattr(device, "room", lambda: 1)
    monkeypatch.setitem(results.GROUPS, "Faulty", Faulty)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), *sys.path]))
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    return lambda *steps: results.Results(tmp_path / "gpu.json", steps, time.monotonic())


def test_a_fault_costs_only_its_own_figures(kept, monkeypatch):
    monkeypatch.setenv("PV3D_QUICK", "1")  # the worker rehearses
    schedule.measure(found := kept("Faulty"), Faulty, time.monotonic() + 300)
    rows = json.loads(found.path.read_text("utf-8"))["groups"]["Faulty"]
    for case, cause in ("wrong", "is wrong in 1 of 1"), ("crashes", "Aborted"), ("raises", "its own"):
        assert rows[case]["outcome"] == "failed"
        assert cause in rows[case]["errors"]["ours"]
        assert [name for name, figure in rows[case]["figures"].items() if figure["value"]] == ["plain"]
        assert not rows[case]["figures"]["lead"]["met"]
    assert not rows["right"]["errors"]
    assert rows["right"]["figures"].keys() == Faulty.figures.keys()


def test_only_a_finished_run_that_meets_every_target_passes(kept):
    found = kept("Faulty")
    for case in Faulty.cases:
        assert not found.passed
        found.add_row("Faulty", case, {"lead": 0.5}, {})
    assert found.passed
    found.add_row("Faulty", "right", {"lead": 0.8}, {})
    record = json.loads(found.path.read_text("utf-8"))
    assert not record["passed"]
    lead = record["groups"]["Faulty"]["right"]["figures"]["lead"]
    assert (lead["shown"], lead["target"], lead["met"]) == ("1.25×", "2.00×", False)
    assert "| The race | 2.00× | 1.25× to 2.00× | **no**, 3 of 4 |" in found.page.read_text("utf-8")


def test_a_rehearsal_keeps_no_figure(kept, monkeypatch):
    monkeypatch.setattr(device, "REHEARSAL", True)
    (found := kept("Faulty")).add_row("Faulty", "right", {"ours": 0.125, "lead": 0.8}, {})
    row = json.loads(found.path.read_text("utf-8"))["groups"]["Faulty"]["right"]
    assert (row["outcome"], row["figures"]) == ("passed", {})
    assert "|" not in found.page.read_text("utf-8")


@pytest.mark.parametrize(
    ("outcomes", "verdict"),
    [(["passed"] * 2, "passed"), (["passed", "skipped"], "failed"), (["passed", None], "failed"), ([], "failed")],
)
def test_parity_needs_every_test_to_pass(kept, outcomes, verdict):
    found = kept("Parity")
    for number, outcome in enumerate(outcomes):
        found.add_test(collected=[str(number)])
        if outcome:
            found.add_test(test=str(number), outcome=outcome)
    found.end_parity(None)
    assert (found.parity["outcome"], found.passed) == (verdict, verdict == "passed")


def test_each_parity_test_has_its_outcome(kept, tmp_path, monkeypatch):
    (tmp_path / "packages/one/tests").mkdir(parents=True)
    bodies = {"passes": "pass", "fails": "assert 0", "skips": "pytest.skip()", "crashes": "os.abort()", "last": "pass"}
    tests = [f"def test_{name}(): {body}" for name, body in bodies.items()]
    text = "\n".join(["import os, pytest", "pytestmark = pytest.mark.gpu", *tests])
    (tmp_path / "packages/one/tests/test_gpu.py").write_text(text)
    monkeypatch.setattr(parity, "ROOT", tmp_path)
    schedule.test(found := kept("Parity"), time.monotonic() + 300)
    outcomes = [test["outcome"] for test in found.parity["tests"].values()]
    survives = ["failed", "passed"] if find_spec("xdist") else ["unfinished"] * 2
    assert outcomes == ["passed", "failed", "skipped", *survives]
    assert found.parity["outcome"] == "failed"


@pytest.mark.parametrize(("left", "patience", "stop"), [(300, 0.2, child.Stopped), (0.2, 300, TimeoutError)])
def test_a_hang_is_ended(left, patience, stop):
    with child.Child("timeit", "import time; time.sleep(600)") as hung, pytest.raises(stop):
        list(hung.records(time.monotonic() + left, patience))
    assert hung._process.poll() is not None


def test_points_leave_the_borders_of_voxels():
    model, batch = create_model("pvcnn.shapenet", width=0.125), torch.zeros(2, dtype=torch.int64)
    pos = torch.tensor([[1 / 32, 0.0, 0.0], [-1 / 32, 0.0, 0.0]])  # at 16.5 and 15.5 of 32
    moved = models.off_borders(model, pos, batch)
    assert 1e-6 < abs((moved[0, 0] - moved[1, 0]) / 2 - 1 / 32) < 1e-3
    assert torch.equal(moved[:, 1:], pos[:, 1:])


@pytest.mark.parametrize(("clouds", "points"), [(inputs.real_blocks, 4096), (inputs.real_cars, 2048)])
def test_generated_clouds_fill_as_many_voxels_as_real_ones(real_data, clouds, points):
    batch = torch.arange(8 * points) // points
    real, generated = (
        len(voxel_grid(to_unit_cube(clouds(data, 8, points), batch), 32, batch).occupied) for data in (real_data, None)
    )
    assert 0.9 < generated / real < 1.25


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_it_starts_without_laspy_and_refuses_without_a_gpu(tmp_path):
    code = "import runpy, sys; sys.modules.update(laspy=None, lazrs=None, msgspec=None, asv=None); "
    code += "runpy.run_module('benchmarks.gpu', run_name='__main__')"
    command = [sys.executable, "-c", code, "-o", tmp_path / "gpu.json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "finds no CUDA GPU" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())
