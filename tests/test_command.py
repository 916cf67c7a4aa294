import subprocess
import sys
from pathlib import Path

import laspy
import numpy as np
import pytest


@pytest.mark.parametrize("command", ["train", "predict", "evaluate", "profile", "info", "recipe", "demo", "search"])
def test_help_has_an_example_and_imports_nothing_heavy(command):
    args = [sys.executable, "-X", "importtime", "-m", "pv_models", command, "--help"]
    done = subprocess.run(args, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert f"  pv3d {command}" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "laspy", "lightning", "pandas"}


def test_loading_a_model_for_scans_does_not_import_the_compiler():
    code = """
import sys, torch, pv_models
with torch.device("meta"):
    print(len([pv_models.create_model(name) for name in pv_models.list_models() if name.endswith(".scan")]))
print({"sympy", "torch._dynamo"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["5", "set()"]


def test_info(pv3d, write_las):
    path = write_las(np.array([[1.5, 2, 3], [4, -5, 6], [4, 5, 6]]), classification=[2, 65, 2])
    report = pv3d("info", path, "--json").report
    assert (report["points"], report["min"], report["max"]) == (3, [1.5, -5, 3], [4, 5, 6])
    assert [(c["code"], c["points"]) for c in report["classes"]] == [(2, 2), (65, 1)]
    assert "ground" in pv3d("info", path).out


def test_demo_scores_the_file_it_names(pv3d, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pv3d-demo").mkdir()
    report = pv3d("demo", "--steps", 3, "--json").report
    assert Path(report["output"]) == Path("pv3d-demo-2/labelled.laz")
    assert not laspy.read("pv3d-demo-2/unseen.laz").classification.any()
    right = laspy.read(report["output"]).classification == laspy.read("pv3d-demo-2/truth.laz").classification
    assert report["accuracy"] == pytest.approx(100 * right.mean())
