"""pv3d train, on LAS files."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import pv_data
from pv_data import LabelClass, LasReader, PointDataError, Scan, TrainingSet
from pv_data.files import check_new_folder
from pv_data.scan import count_points
from pv_models.checkpoint import RUN_MODEL, save_model
from pv_models.choosing import check_labels, choose_model, described, made_for
from pv_models.cli.screen import Report, Screen
from pv_models.devices import Placement, repeatable
from pv_models.inference import optimize
from pv_models.labelling import label_blocks
from pv_models.metrics import count_pairs, score
from pv_models.networks.base import Network
from pv_models.recipes import LEAST_SHARE
from pv_models.registry import create_model, list_models
from pv_models.task import Task

try:
    from pv_models.fitting import BLOCKS, fit
except ModuleNotFoundError as error:
    raise ValueError("training needs Lightning: pip install lightning") from error

DEFAULT_MINUTES = 10.0


@dataclass(frozen=True)
class Options:
    model: str = "kpconv.scan"  # by the rule and the figures of docs/scans.md
    minutes: float | None = None
    steps: int | None = None
    seed: int = 0
    classes: list[str] | None = None
    ignore: list[str] | None = None
    fields: str | None = None
    block: float | None = None
    width: float | None = None
    units: str | None = None

    def __post_init__(self) -> None:
        if self.minutes is not None and self.steps is not None:
            raise ValueError("give --minutes or --steps, not both")
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise ValueError(f"--minutes must be positive, not {self.minutes}")
        if self.classes and self.ignore:
            raise ValueError("give --class or --ignore, not both: --class already leaves out every other code")

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords of `create_model`."""
        return described(self.model) | ({"width": self.width} if self.width else {})

    @property
    def budget(self) -> float:
        """In seconds."""
        return math.inf if self.steps else 60 * (self.minutes or DEFAULT_MINUTES)


class Prepared(NamedTuple):
    files: list[Path]
    task: Task
    blocks: TrainingSet


def run(data: list[Path], out: Path, options: Options, placement: Placement, screen: Screen, started: float) -> Report:
    name = choose_model(options.model, "scan", "points", "LAS files")
    check_labels(options.model, create_model(name, **options.settings).config.labels, "points", "LAS files")
    check_new_folder(out)
    if made_for(name) != "scan":
        suited = f"{name.partition('.')[0]}.scan"
        advice = f"; {suited} is made for them" * (suited in list_models())
        placement.notice(f"{name} is made for {made_for(name)}, and its sizes may not suit blocks of LAS files{advice}")
    with prepare(data, options, screen) as prepared:
        report = train(prepared, out, options, placement, screen, started)
    with pv_data.new_file(out / "report.json") as written:
        written.write(json.dumps(report, indent=2).encode())
    screen.overrun(report["seconds"], options.budget)
    return report


@contextmanager
def prepare(data: list[Path], options: Options, screen: Screen) -> Iterator[Prepared]:
    """Read and thin the files, and hold some of them out for validation."""
    files = pv_data.find_scans(data)
    task, points = _choose_task(files, " ".join(map(str, data)), options, screen)
    with closing(TrainingSet(task.classes, task.preparation)) as blocks:
        with screen.bar("Preparing", 2 * points) as advance:
            for path in files:
                with (
                    LasReader(path, options.units) as file,
                    closing(Scan(file, task.preparation, advance)) as scan,
                ):
                    blocks.add(scan, advance)
        blocks.hold_out()
        held = f"{blocks.held_share:.0%} of the labelled area, in squares that training never sees"
        screen.say(f"Validation:   {held if blocks.held else 'none, as the labelled area is too small to split'}")
        yield Prepared(files, task, blocks)


def train(
    prepared: Prepared, out: Path, options: Options, placement: Placement, screen: Screen, started: float
) -> Report:
    """Train the model of the options, write it into the folder `out`, and validate it."""
    files, task, blocks = prepared
    screen.say(f"Device:       {placement}")
    torch.manual_seed(options.seed)
    model = build(task, choose_model(options.model, "scan", "points", "LAS files"), options.settings)
    steps = _fit(model, blocks, options, placement, screen, started)
    save_model(model, out / RUN_MODEL)
    validation = _validate(model, task, blocks, placement) if blocks.held else None

    report: Report = {
        "model": str(out / RUN_MODEL),
        "files": list(map(str, files)),
        **task.describe(),
        "seed": options.seed,
        "steps": steps,
        **placement.describe(),
        "seconds": time.monotonic() - started,
        "validation": validation,
    }
    screen.say(f"Trained {steps:,} steps; {report['seconds']:.0f} s in all.")
    if validation:
        screen.say("Scores on the thinned validation points:")
        screen.scores(validation)
    return report


def build(task: Task, name: str, settings: dict[str, Any]) -> Network:
    """A network with random weights, for the task's fields and classes."""
    sizes = {"in_channels": task.preparation.channels, "num_classes": len(task.classes), "categories": 0}
    model = create_model(name, **settings | sizes)
    model.task = task
    return model


def _choose_task(files: list[Path], name: str, options: Options, screen: Screen) -> tuple[Task, int]:
    """The classes and preparation, from the options and else from the data; and how many points there are."""
    classes: tuple[LabelClass, ...] = pv_data.parse_classes(options.classes or ())
    ignore = [code for text in options.ignore or () for code in pv_data.parse_codes(text)]
    named = (options.fields or "").lower().replace(",", " ").replace("color", "colour").split()
    asked = pv_data.Preparation(1 if options.block is None else options.block, tuple(n for n in named if n != "none"))
    points = count_points(files, asked, options.units)
    with screen.bar("Reading", points) as advance:
        survey = pv_data.survey_files(files, options.units, advance)

    found = ", ".join(map(str, np.flatnonzero(survey.codes))) or "none"
    classes = classes or survey.classes(ignore)
    counts = [int(survey.codes[list(label.codes)].sum()) for label in classes]
    if not all(counts):
        raise PointDataError(Path(name), f"no labels for {classes[counts.index(0)]} (codes found: {found})")
    if len(classes) < 2:
        raise PointDataError(Path(name), f"no labels to learn from: two classes are needed (codes found: {found})")
    preparation = survey.preparation()
    if options.block is not None:
        if survey.density * asked.block**2 < 10:
            raise ValueError(f"--block {asked.block:g} would hold under 10 points; try {preparation.block:g} (metres)")
        preparation = replace(preparation, block=asked.block)
    if options.fields is not None:
        preparation = replace(preparation, fields=asked.fields)

    screen.say(f"Files:        {len(files)}, with {points:,} points, {survey.density:.3g} per square metre")
    screen.say(f"Classes:      {'; '.join(f'{c} ({n:,} points)' for c, n in zip(classes, counts, strict=True))}")
    screen.say(f"Block size:   {preparation.block:g} m, thinned to {preparation.cell:.2g} m")
    screen.say(f"Input fields: {', '.join(['position', *preparation.fields])}")
    return Task(classes, preparation), points


def _fit(
    model: Network, blocks: TrainingSet, options: Options, placement: Placement, screen: Screen, started: float
) -> int:
    first = shown = 0.0

    def progress(steps: int) -> float:
        nonlocal first, shown
        now = time.monotonic()
        if options.steps:
            done = steps / options.steps
        else:
            first = first or now  # the schedule starts after the first step, which may compile kernels
            # A validation block costs about half as much as a training block; the rest is for exiting.
            reserve = 3 + len(blocks.held) / BLOCKS / 2 * (now - first) / max(steps - 1, 1)
            done = (now - first) / max(started + options.budget - reserve - first, LEAST_SHARE * options.budget)
        advance(done - shown)
        shown = done
        return done

    with screen.bar("Training", 1) as advance, repeatable(placement.device) if options.steps else nullcontext():
        return fit(model, blocks, options.seed, progress, placement)


def _validate(model: Network, task: Task, blocks: TrainingSet, placement: Placement) -> Report:
    pairs = label_blocks(optimize(model, graphs=False), task, blocks.validation(), placement)
    moves = [count_pairs(block.codes[block.core], predicted) for block, predicted in pairs]
    return score(np.sum(moves, 0), task.classes)
