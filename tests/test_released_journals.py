"""Journals stored by earlier releases, in a folder for each format version. Never regenerate them."""

import shutil
from pathlib import Path

import pytest

from pv_nas import minimize, read_journal
from pv_nas.journal import FORMAT_VERSION


def objective(choices):
    if choices["op"] is None:
        raise ValueError("no operation")
    return {"value": -choices["depth"] * choices["width"], "ms": choices["depth"], "stopped": choices["depth"] == 2}


def search(journal, budget, callback=None):
    return minimize(
        objective,
        {"depth": [4, 3, 2, 1], "stem": [16], "width": [0.25, 0.5, 1.0], "op": ["conv", (3, 3), None]},
        budget,
        feasible=lambda choices: choices["depth"] * choices["width"] < 3,
        start=[{"depth": 2, "width": 1.0, "op": "conv"}, {"depth": 1, "width": 0.25, "op": None}],
        journal=journal,
        identity={"data": "tile.laz"},
        callback=callback,
    )


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_journal_opens_and_goes_on(version, tmp_path):
    path = shutil.copy(Path(__file__).parent / "released" / str(version) / "trials.jsonl", tmp_path)
    stored, new = read_journal(path), []
    assert set(stored.trials["state"]) == {"complete", "stopped", "failed"}
    for trial in stored.records:
        if trial.state == "failed":
            assert (trial.choices["op"], trial.cause) == (None, "ValueError: no operation")
        else:
            assert (
                objective(trial.choices) == {"value": trial.value, "stopped": trial.state == "stopped"} | trial.measures
            )
    result = search(path, 99, new.append)
    assert (len(stored.trials), len(new), result.value) == (12, 18, -2)
    assert read_journal(path).trials[:12].equals(stored.trials)
