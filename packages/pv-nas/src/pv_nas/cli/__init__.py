"""`pv3d search`. Only its options live here: the job is imported when it runs, so help is instant."""

import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from pv_models.cli.options import BlockSide, Classes, Data, Device, Fields, Ignore, Json, Kind, Units, ValSequences
from pv_models.cli.routing import given, kind_of, on_device
from pv_models.cli.screen import Screen


class Family(StrEnum):
    pids = "pids"
    pvcnn = "pvcnn"
    spvcnn = "spvcnn"


class Method(StrEnum):
    shsade = "shsade"
    shsade_paper = "shsade-paper"
    evolution = "evolution"
    random = "random"


class Cost(StrEnum):
    latency = "latency"
    multiply_adds = "multiply-adds"
    parameters = "parameters"


def search(
    data: Data,
    out: Annotated[Path, Option("--out", "-o", metavar="RUN", help="A new folder, or that of a stopped search.")],
    minutes: Annotated[float | None, Option(help="Budget for the whole command, by default 30.")] = None,
    trials: Annotated[int | None, Option(min=1, max=10**5, help="Try this many networks instead.")] = None,
    space: Annotated[
        Family, Option(case_sensitive=False, help="The family. Only LAS files have all three.")
    ] = Family.pids,
    max_latency: Annotated[float | None, Option(metavar="MS", help="Limit on the time for a batch, here.")] = None,
    max_parameters: Annotated[int | None, Option(min=1, metavar="N", help="Limit on the network's size.")] = None,
    cost: Annotated[
        Cost | None,
        Option(help="What to keep low. Default: latency; with --trials multiply-adds, which repeats exactly."),
    ] = None,
    weight: Annotated[
        float | None, Option(help="Points of score that halving the cost is worth. Default: 1; under a limit, 0.")
    ] = None,
    strategy: Annotated[Method, Option(help="How networks are chosen.")] = Method.shsade,
    trial_steps: Annotated[int | None, Option(min=1, help="Training steps of a trial. Default: by the budget.")] = None,
    steps: Annotated[
        int | None, Option(min=1, help="Train the winner this many steps, which --minutes then leaves out.")
    ] = None,
    width: Annotated[
        float | None, Option(min=0.1, max=16, help="Benchmarks: multiplies the winner's channels. Default: 1.25.")
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Seed of all that is random.")] = 0,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Spread trials over a Ray cluster; auto starts a local one.")
    ] = None,
    classes: Classes = None,
    ignore: Ignore = None,
    fields: Fields = None,
    block: BlockSide = None,
    units: Units = None,
    val_sequences: ValSequences = None,
    dataset: Kind = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Find a network that suits your data and this device, and train it.

    Each trial trains a network briefly, and its latency is measured here. RUN gets the trained winner, its
    architecture.json for `pv3d train --model`, trials.csv and two charts. The same command goes on after a stop.

    On ModelNet and SemanticKITTI it follows the SHSADE-PIDS paper: random trials, a predictor, and a search on that.

    \b
    Examples:
      pv3d search survey/ -o run --minutes 30
      pv3d search survey/ -o run --space pvcnn --max-latency 10
      pv3d search survey/ -o run --trials 100 --max-parameters 50000 --ray auto
      pv3d search ModelNet40/ -o run --trials 500 --strategy shsade-paper
    """
    started, screen = time.monotonic(), Screen(json)
    for_files = given(classes=classes, ignore=ignore, fields=fields, block=block, units=units)
    choices = given(val_sequences=val_sequences)
    with on_device(device, screen) as placement:
        from pv_nas.cli import _search
        from pv_nas.cli._settings import Settings

        limits = given(max_latency=max_latency, max_parameters=max_parameters)
        goal = limits | given(cost=cost and cost.value, weight=weight, width=width)
        budget = given(minutes=minutes, trials=trials, trial_steps=trial_steps, steps=steps)
        settings = Settings(space.value, strategy.value, seed, ray, **goal, **budget)
        found = kind_of(
            data, dataset, choices, for_files, given(width=width), likely="frames" if classes or ignore else None
        )
        screen.result(_search.run(data, found, choices | for_files, settings, out, placement, screen, started))
