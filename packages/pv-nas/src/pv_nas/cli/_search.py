"""pv3d search: from the data to the winner, and from that to a trained model."""

import math
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any

from pv_data.files import check_new_folder, naming
from pv_models.checkpoint import RUN_MODEL
from pv_models.cli import scans
from pv_models.cli.screen import Report, Screen
from pv_models.datasets import Found
from pv_models.devices import Placement
from pv_nas.cli._files import (
    ARCHITECTURE,
    JOURNAL,
    PLAN,
    REPORT,
    TRAINING,
    Plan,
    finished_report,
    stopped_plan,
    write_json,
    write_trials,
)
from pv_nas.cli._settings import Settings
from pv_nas.journal import lock_of, locked, read_identity, read_journal
from pv_nas.networks import NetworkSearch
from pv_nas.result import Result
from pv_nas.trial import Trial
from pv_nas.workloads.base import Workload
from pv_nas.workloads.benchmarks import BenchmarkWorkload
from pv_nas.workloads.scans import ScanWorkload


def run(
    data: list[Path],
    found: Found | None,
    choices: dict[str, Any],
    settings: Settings,
    out: Path,
    placement: Placement,
    screen: Screen,
    started: float,
) -> Report:
    if (out / JOURNAL).exists() or lock_of(out / REPORT).exists():
        with locked(out / REPORT, out):  # a search that is running is noticed before the data is read
            begun = read_identity(out / JOURNAL)
    else:
        begun = None
        check_new_folder(out)
    if isinstance(begun, dict) and isinstance(begun.get("trial_steps"), int):
        settings = replace(settings, trial_steps=settings.trial_steps or begun["trial_steps"])  # for any budget
    with _workload(data, found, choices, settings, screen) as workload:
        # Local workers keep all cores but one busy.
        search = NetworkSearch(workload, settings.goal(workload.published), placement, 1 if settings.ray else None)
        if not begun:  # timings vary, and must not lock anyone out of their run
            search.check_limits()
        least = search.latency_ms(workload.space.smallest)
        screen.say(f"Latency:      of {search.conditions}; the smallest network takes {least:.3g} ms")
        screen.say(f"Trials:       {_count(workload.steps, 'step')} each, for {search.goal}")
        with locked(out / REPORT, out):
            return _go_on(search, settings, out, screen, started)


def _go_on(search: NetworkSearch, settings: Settings, out: Path, screen: Screen, started: float) -> Report:
    """Do what the folder lacks."""
    report, plan = finished_report(out, settings), stopped_plan(out)
    if report or plan:  # this runs no trial, but refuses other data and settings
        _try(search, replace(settings, minutes=None, trials=1), out, screen, 0)
    if report:
        screen.say(f"This search is finished; a larger budget goes on with it. Model: {out / RUN_MODEL}")
        return report
    if plan and not (
        settings.within(plan.budget, plan.trials) and settings.steps in (None, plan.training.get("steps"))
    ):
        screen.notice("the budget has changed, so the stopped training of the winner will be begun again")
        plan = None
    return _train(search, plan or _plan(search, settings, out, screen, started), out, screen)


@contextmanager
def _workload(
    data: list[Path],
    found: Found | None,
    choices: dict[str, Any],
    settings: Settings,
    screen: Screen,
) -> Iterator[Workload]:
    if not found:
        with scans.prepare(data, options := scans.Options(seed=settings.seed, **choices), screen) as prepared:
            yield ScanWorkload(prepared, options, settings.space, settings.steps_of_trial("scans"))
    elif settings.space != "pids":
        raise ValueError(f"--space {settings.space} is for LAS files; on {found[0].title} the space is pids")
    else:
        steps = settings.steps_of_trial(found[0].name)
        yield BenchmarkWorkload(*found, choices, seed=settings.seed, steps=steps, screen=screen)


def _try(search: NetworkSearch, settings: Settings, out: Path, screen: Screen, spent: float) -> Result:
    """Run the trials that the journal lacks."""
    identity = search.workload.identity | asdict(search.goal)
    identity |= {"trial_steps": search.workload.steps, "strategy": settings.strategy}
    identity |= {"latency_of": search.conditions} if search.goal.timed else {}

    numbers = count(len(read_journal(out / JOURNAL).records) if read_identity(out / JOURNAL) else 0)

    def show(trial: Trial) -> None:
        outcome = f"score {trial.measures['score']:.1f}" if trial.state == "complete" else "stopped early"
        screen.say(f"{f'Trial {next(numbers)}:':14}{trial.cause or outcome}{_costs(trial.measures)}")

    return search.run(
        strategy=settings.strategy,
        seed=settings.seed,
        budget=settings.trials,
        seconds=None if settings.trials else max(settings.search_seconds - spent, 0),
        journal=out / JOURNAL,
        identity=identity,
        ray=settings.ray,
        callback=show,
    )


def _plan(search: NetworkSearch, settings: Settings, out: Path, screen: Screen, started: float) -> Plan:
    """Run the trials, and choose the winner."""
    workload, preparing = search.workload, time.monotonic() - started
    result = _try(search, settings, out, screen, preparing)
    started = time.monotonic() - result.seconds - preparing  # as if earlier sittings had come just before
    write_trials(out, result, search.goal)
    winner = search.choose(result, settings.strategy, settings.seed)
    if all(winner != trial.choices for trial in result.records):
        screen.say("Predictor:    its best network is none of the trials")
    measures, spent = search.measure(winner), time.monotonic() - started
    training = settings.final(spent, workload.steps, workload.published)
    plan = Plan(settings.budget, len(result.records), spent, search.describe(winner), measures, training)
    if (out / TRAINING / PLAN).exists():  # of another budget
        shutil.rmtree(out / TRAINING)
    write_json(out / TRAINING / PLAN, asdict(plan))
    return plan


def _train(search: NetworkSearch, plan: Plan, out: Path, screen: Screen) -> Report:
    """In a folder of its own, so that an earlier model and its architecture stay until this one is done."""
    folder, started = out / TRAINING, time.monotonic() - plan.seconds
    screen.say(f"Winner:       after {_count(plan.trials, 'trial')}{_costs(plan.measures)}")
    write_json(folder / ARCHITECTURE, plan.architecture)
    report = search.workload.train(folder / ARCHITECTURE, folder, plan.training, search.placement, screen)

    report |= {"model": str(out / RUN_MODEL), "architecture": plan.architecture, **plan.measures}
    report |= {"latency_of": search.conditions, "trials": plan.trials, "budget": plan.budget}
    report["seconds"] = time.monotonic() - started
    with naming(out):
        (out / REPORT).unlink(missing_ok=True)
        for name in RUN_MODEL, ARCHITECTURE:
            (folder / name).replace(out / name)
        write_json(out / REPORT, report)
        shutil.rmtree(folder)
    screen.overrun(report["seconds"], 60 * plan.budget.get("minutes", math.inf))
    screen.say(f"Model: {report['model']}\nArchitecture: {out / ARCHITECTURE}")
    return report


def _costs(measures: dict[str, float]) -> str:
    return f", {measures['latency_ms']:.3g} ms, {measures['parameters']:,.0f} parameters" if measures else ""


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
