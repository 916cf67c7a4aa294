"""The files of a search's folder."""

import json
import math
from pathlib import Path
from typing import Any

import msgspec

from pv_data import PointDataError, new_file
from pv_data.files import naming
from pv_models.checkpoint import RUN_MODEL
from pv_models.cli.screen import Report
from pv_nas.cli._settings import Settings
from pv_nas.networks import Goal
from pv_nas.result import Result

try:
    from pv_nas.charts import convergence, trade_off
except ModuleNotFoundError as error:
    raise ValueError('a search draws charts, which needs Matplotlib: pip install "pv-nas[train]"') from error

JOURNAL, ARCHITECTURE, REPORT = "journal.jsonl", "architecture.json", "report.json"


class _Finished(msgspec.Struct):
    budget: dict[str, float]


def finished_report(out: Path, settings: Settings) -> Report | None:
    """The report, if the folder holds the model of a search with at least this budget."""
    if not all((out / name).exists() for name in (REPORT, RUN_MODEL, ARCHITECTURE)):
        return None
    with naming(out / REPORT):
        text = (out / REPORT).read_bytes()
    try:
        budget = msgspec.json.decode(text, type=_Finished).budget
    except (ValueError, RecursionError) as error:
        raise PointDataError(out / REPORT, f"is damaged; remove it to train the winner again: {error}") from error
    return json.loads(text) if all(budget.get(key, -math.inf) >= own for key, own in settings.budget.items()) else None


def write_json(path: Path, content: Any) -> None:
    with new_file(path, replace=True) as file:
        file.write(json.dumps(content, indent=2).encode())


def write_trials(out: Path, result: Result, goal: Goal) -> None:
    with new_file(out / "trials.csv", replace=True) as file:
        result.trials.to_csv(file)
    for name, figure in ("convergence", convergence(result)), ("latency", trade_off(result, goal.max_latency_ms)):
        with new_file(out / f"{name}.png", replace=True) as file:
            figure.savefig(file, format="png", dpi=120)
