"""pv3d search."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from pv_data import generate_tile
from pv_models import load_model
from pv_nas import costs, networks, read_journal
from pv_nas.cli._settings import Settings
from pv_nas.workloads.scans import ScanProxy, ScanWorkload

QUICK = "--trial-steps", 2, "--steps", 2
LIMITED = *QUICK, "--max-parameters", 60_000, "--block", 20


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def parameters(run):
    return sum(weight.numel() for weight in load_model(run).parameters())


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survey")
    for seed in 1, 2:
        generate_tile(folder / f"{seed}.laz", seed=seed, size=40, density=1)
    return folder


@pytest.fixture(scope="module")
def searched(pv3d, survey, tmp_path_factory):
    pv3d("search", survey, "-o", out := tmp_path_factory.mktemp("search"), "--trials", 4, *LIMITED)
    return out


def test_the_winner_is_the_best_trial_and_can_be_trained_again(pv3d, survey, searched, tmp_path):
    report, trials = json.loads((searched / "report.json").read_bytes()), pd.read_csv(searched / "trials.csv")
    assert trials["state"].tolist() == ["complete"] * 4
    assert trials["parameters"].max() <= 60_000
    assert trials["parameters"][trials["score"].idxmax()] == report["parameters"] == parameters(searched)
    assert all(imread(searched / f"{chart}.png").std() > 0 for chart in ("convergence", "latency"))
    pv3d("train", survey, "-o", tmp_path, "--model", searched / "architecture.json", "--steps", 2, "--block", 20)
    assert (tmp_path / "model.safetensors").read_bytes() == (searched / "model.safetensors").read_bytes()
    pv3d("predict", searched, survey / "1.laz", "-o", tmp_path / "labelled.laz")


def test_a_stopped_or_shorter_search_goes_on_to_the_same_model(pv3d, survey, searched, tmp_path, monkeypatch):
    tried, call, train = [], ScanProxy.__call__, ScanWorkload.train

    def interrupted(*args):
        tried.append(args[1])
        if len(tried) == 3:
            raise KeyboardInterrupt
        return call(*args)

    def disk_full(*args):
        raise OSError("no space left")

    monkeypatch.setattr(ScanProxy, "__call__", interrupted)
    command = "search", survey, "-o", tmp_path, *LIMITED, "--json", "--trials"
    pv3d(*command, 1)
    first = contents(tmp_path)
    with pytest.raises(AssertionError):
        pv3d(*command, 4)
    monkeypatch.setattr(ScanWorkload, "train", disk_full)
    with pytest.raises(AssertionError, match="no space left"):
        pv3d(*command, 4)
    assert all((tmp_path / name).read_bytes() == first[name] for name in ("model.safetensors", "architecture.json"))
    monkeypatch.setattr(ScanWorkload, "train", train)
    pv3d(*command, 4)

    assert len(tried) == 5
    ours, unbroken = (read_journal(run / "journal.jsonl").records for run in (tmp_path, searched))
    assert [(trial.choices, trial.value) for trial in ours] == [(trial.choices, trial.value) for trial in unbroken]
    assert contents(tmp_path).keys() == contents(searched).keys()
    assert contents(tmp_path)["model.safetensors"] == contents(searched)["model.safetensors"]


@pytest.mark.parametrize("trials", [2, 4])
def test_a_finished_search_stays_as_it_is(pv3d, survey, searched, trials):
    before = contents(searched)
    assert "is finished" in pv3d("search", survey, "-o", searched, "--trials", trials, *LIMITED).out
    assert contents(searched) == before


@pytest.mark.parametrize(
    "change", [("--seed", 1), ("--space", "pvcnn"), ("--max-parameters", 70_000), ("--fields", "none"), ()]
)
def test_other_settings_or_data_are_refused(pv3d, survey, searched, tmp_path, change):
    before, data = contents(searched), shutil.copytree(survey, tmp_path / "data")
    if not change:
        (data / "2.laz").unlink()
        generate_tile(data / "2.laz", seed=3, size=40, density=1)
    error = pv3d("search", data, "-o", searched, "--trials", 4, *LIMITED, *change, fails=True).err
    assert "holds another search" in error
    assert contents(searched) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--max-parameters", 100), "no network has at most 100 parameters: the smallest has"),
        (("--max-latency", 0.001), "no network takes at most 0.001 ms: the smallest takes"),
        (("--max-latency", "nan"), "must be positive"),
        (("--minutes", 1, "--trials", 1), "not both"),
        (("--width", 2), "--width does not apply to LAS files"),
    ],
)
def test_what_cannot_work_is_said_at_the_start(pv3d, survey, tmp_path, options, cause):
    assert cause in pv3d("search", survey, "-o", tmp_path / "run", "--trial-steps", 1, *options, fails=True).err
    assert not list(tmp_path.iterdir())


def test_a_foreign_folder_is_left_alone(pv3d, survey):
    assert "already exists" in pv3d("search", survey, "-o", survey, fails=True).err


@pytest.mark.parametrize("family", ["pvcnn", "spvcnn"])
def test_other_families_by_minutes(pv3d, survey, tmp_path, family):
    options = "--space", family, "--minutes", 0.001, "--trial-steps", 1, "--json"
    report = pv3d("search", survey, "-o", tmp_path, *options).report
    assert (report["trials"], report["architecture"]["family"]) == (1, family)
    assert report["parameters"] == parameters(tmp_path)
    [trial] = read_journal(tmp_path / "journal.jsonl").records
    assert trial.value == pytest.approx(np.log2(report["latency_ms"]) - trial.measures["score"])


def test_a_stopped_final_training_goes_on_as_planned(pv3d, survey, tmp_path, monkeypatch):
    budgets = []

    def disk_full(workload, description, out, budget, *_):
        budgets.append((description.read_text(), budget, workload.steps))
        raise OSError("no space left")

    monkeypatch.setattr(ScanWorkload, "train", disk_full)
    for minutes in 0.002, 0.002, 0.001, 0.003:
        with pytest.raises(AssertionError, match="no space left") as failure:
            pv3d("search", survey, "-o", tmp_path, "--minutes", minutes)
        assert ("begun again" in str(failure.value)) == (minutes == 0.003)
    assert budgets[0] == budgets[1] == budgets[2] != budgets[3]
    assert budgets[3][2] == budgets[0][2] == 3


def test_a_slower_moment_or_more_steps_do_not_lock_the_folder(pv3d, survey, tmp_path, monkeypatch):
    (tmp_path / ".report.json.lock").touch()  # as a kill at the very start leaves it
    command = "search", survey, "-o", tmp_path, "--trials", 1, "--trial-steps", 1, "--max-latency", 5, "--json"
    for latency, asked, trained in (4, 2, 2), (6, 1, 2), (6, 3, 3):
        monkeypatch.setattr(costs, "latency_ms", lambda *_, latency=latency: latency)
        report = pv3d(*command, "--steps", asked).report
        assert (report["steps"], report["latency_ms"]) == (trained, 4)


def test_budgets_by_hand():
    def settings(**options):
        return Settings("pids", "shsade", 0, None, **options)

    assert settings().search_seconds == pytest.approx(1200)
    assert settings().final(1230, 250, False) == {"minutes": 9.5}
    assert settings(minutes=5, steps=7).search_seconds == 300
    assert settings(trials=40).final(1e6, 250, False) == {"steps": 5000}
    assert settings(trials=40).final(1e6, 250, True) == {}
    assert (settings().steps_of_trial("scans"), settings(minutes=1e4).steps_of_trial("scans")) == (248, 400)
    assert [settings(trials=40).within({"minutes": 5}, trials) for trials in (39, 40)] == [False, True]
    assert not settings(trials=40).goal(False).timed


def write_modelnet(root, random):
    for split, numbers in {"train": range(5), "test": [9]}.items():
        names = [f"{label}_000{number}" for label in ("bed", "lamp") for number in numbers]
        for name in names:
            (root / name[:-5]).mkdir(parents=True, exist_ok=True)
            np.savetxt(root / name[:-5] / f"{name}.txt", random.random((20, 3)), delimiter=",")
        (root / f"modelnet40_{split}.txt").write_text("\n".join(names))


def write_semantickitti(root, random):
    for sequence in "00", "06", "08":
        for folder, name, data in [
            ("velodyne", "000000.bin", random.random((20, 4), "f4")),
            ("labels", "000000.label", random.choice(np.uint32([40, 70]), 20)),
        ]:
            (path := root / "sequences" / sequence / folder).mkdir(parents=True)
            data.tofile(path / name)


@pytest.mark.parametrize(
    ("write", "options", "stem"), [(write_modelnet, (), 40), (write_semantickitti, ("--dataset", "semantickitti"), 20)]
)
def test_the_papers_route_ends_in_a_widened_network(pv3d, tmp_path, monkeypatch, write, options, stem):
    monkeypatch.setattr(networks, "LEAST_RECORDS", 2)
    write(tmp_path / "data", np.random.default_rng(0))
    budget = "--trials", 2, "--trial-steps", 1, "--steps", 1, "--max-parameters", 800_000, "--strategy", "evolution"
    report = pv3d("search", tmp_path / "data", "-o", out := tmp_path / "run", *budget, *options, "--json").report
    assert load_model(out).config.stem == report["architecture"]["stem"] == stem
    assert report["parameters"] == parameters(out) <= 800_000
    assert json.loads((out / "journal.jsonl").read_text().splitlines()[0])["strategy"] == "random"
    assert report["parameters"] not in pd.read_csv(out / "trials.csv")["parameters"].tolist()
    assert report["protocol"]
