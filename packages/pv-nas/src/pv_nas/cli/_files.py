"""The files of a search's folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pv_data import PointDataError, new_file
from pv_data.files import naming
from pv_models.checkpoint import RUN_MODEL
from pv_models.cli.screen import Report
from pv_nas.cli._settings import Settings
from pv_nas.networks import Goal
from pv_nas.result import Result
from pv_nas.workloads.base import Description

try:
    from pv_nas.charts import convergence, trade_off
except ModuleNotFoundError as error:
    raise ValueError('a search draws charts, which needs Matplotlib: pip install "pv-nas[train]"') from error

JOURNAL, ARCHITECTURE, REPORT = "journal.jsonl", "architecture.json", "report.json"
TRAINING, PLAN = "training", "plan.json"  # the folder of an unfinished final training, and what it is to do

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    """The outcome of the trials, kept so that a stopped final training goes on with the same network and schedule."""

    budget: dict[str, float]  # of the search
    trials: int
    seconds: float
    architecture: Description
    measures: dict[str, int | float]
    training: dict[str, int | float]  # its budget


@dataclass(frozen=True)
class _Finished:
    budget: dict[str, float]
    trials: int
    steps: int


def finished_report(out: Path, settings: Settings) -> Report | None:
    """The report, if the folder holds the model of a search with at least this budget and these steps."""
    if not ((out / RUN_MODEL).exists() and (out / ARCHITECTURE).exists() and (done := _read(out / REPORT, _Finished))):
        return None
    enough = settings.within(done.budget, done.trials) and (settings.steps or 0) <= done.steps
    return _read(out / REPORT, Report) if enough else None


def stopped_plan(out: Path) -> Plan | None:
    return _read(out / TRAINING / PLAN, Plan)


def write_json(path: Path, content: Any) -> None:
    with new_file(path, replace=True) as file:
        file.write(json.dumps(content, indent=2).encode())


def write_trials(out: Path, result: Result, goal: Goal) -> None:
    with new_file(out / "trials.csv", replace=True) as file:
        result.trials.to_csv(file, float_format="%.12g")
    for name, figure in ("convergence", convergence(result)), ("latency", trade_off(result, goal.max_latency_ms)):
        with new_file(out / f"{name}.png", replace=True) as file:
            figure.savefig(file, format="png", dpi=120)


def _read(path: Path, kind: type[T]) -> T | None:
    with naming(path):
        text = path.read_bytes() if path.exists() else None
    try:
        return None if text is None else msgspec.json.decode(text, type=kind)
    except (ValueError, RecursionError) as error:
        raise PointDataError(path, f"is damaged; remove it to train the winner again: {error}") from error
