"""pv3d predict."""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
from torch import nn

import pv_data
from pv_data import LasReader, PointDataError, Scan, code_name
from pv_data.files import SUFFIXES
from pv_data.scan import check_readable
from pv_models.checkpoint import ModelFileError, load_model
from pv_models.cli.screen import Report, Screen
from pv_models.devices import Placement
from pv_models.inference import optimize
from pv_models.labelling import label_scan
from pv_models.metrics import count_pairs
from pv_models.recipes import OWN
from pv_models.task import Task

Advance = Callable[[float], None]
READING = WRITING = 0.1  # their rough shares of the time, for the progress bar
BATCH = 8  # shapes or spheres


def run(
    model_path: Path, inputs: list[Path], out: Path, units: str | None, placement: Placement, screen: Screen
) -> Report:
    """Label each file. A bad one is reported under "failed", and the others are still done."""
    targets = _targets(inputs, out)
    model, task = load_labeller(model_path)
    started, moves = time.perf_counter(), np.zeros((256, 256), np.int64)
    files, failed = [], []
    for number, (source, target) in enumerate(targets.items(), 1):
        try:
            with LasReader(source, units) as file:
                check_readable(file, task.preparation)
                _check_output(file, target, task)
                with screen.bar(f"{number}/{len(targets)} {source.name}", file.points) as advance:
                    scan, codes = label_file(model, task, file, placement, screen, advance)
                    pv_data.write_classes(source, target, codes, lambda points: advance(WRITING * points))
        except (PointDataError, MemoryError) as error:
            if isinstance(error, MemoryError):
                error = PointDataError(source, f"out of memory: {error}".removesuffix(": "))
            screen.error(error)
            failed.append({"input": str(source), "error": str(error)})
            continue
        moves += count_pairs(scan.codes, codes)
        files.append({"input": str(source), "output": str(target), "points": file.points})
        screen.say(f"{source} -> {target}{' (plain, without the COPC index)' if file.is_copc else ''}")

    points, seconds = int(moves.sum()), time.perf_counter() - started
    changes = [{"from": a, "to": b, "points": int(moves[a, b])} for a, b in np.argwhere(moves).tolist()]
    if files:
        names = {label.codes[0]: label.name for label in task.classes}
        rows = [
            (f"{c['from']} {code_name(c['from'])}", f"{c['to']} {names.get(c['to'], 'kept')}", c["points"])
            for c in changes
        ]
        screen.table(["from", "to", "points"], rows, 2)
        screen.say(f"Labelled {points:,} points in {seconds:.1f} s ({points / seconds:,.0f} points/s) on {placement}.")
    report = {"files": files, "failed": failed, "points": points, "seconds": seconds, "changes": changes}
    return report | placement.describe()


def run_by_recipe(
    path: Path, inputs: list[Path], out: Path, votes: int | None, placement: Placement, screen: Screen
) -> Report:
    """With a model of shapes or of frames."""
    from pv_models.cli import _classify, _label_frames  # here, so that labelling scans does not wait for them
    from pv_models.datasets.clouds import Evaluation

    model = load_model(path)
    assert model.origin
    recipe, job = model.origin.recipe, _classify if model.config.labels == "clouds" else _label_frames
    evaluation = Evaluation(optimize(model.float(), graphs=False), recipe.points, recipe.seed, BATCH, placement)
    return job.run(evaluation, model.origin, votes or recipe.votes, inputs, out, screen) | placement.describe()


def load_labeller(path: Path) -> tuple[nn.Module, Task]:
    model = load_model(path)
    if origin := model.origin:
        data = name if (name := origin.recipe.dataset) in OWN else f"the {name} benchmark"
        cause = f"was trained on {data}, whose inputs and classes LAS files do not have"
        raise ModelFileError(path, f"{cause}; make a model for them with `pv3d train` on labelled LAS files")
    if model.task is None:
        raise ModelFileError(path, "has no classes or input fields; make a model for files with `pv3d train`")
    # Batches of blocks vary so much in size that graphs would seldom be replayed.
    return optimize(model.float(), graphs=False), model.task


def label_file(
    model: nn.Module, task: Task, file: LasReader, placement: Placement, screen: Screen, advance: Advance
) -> tuple[Scan, np.ndarray]:
    """The closed scan, which still has the old codes, and the new codes."""
    with closing(Scan(file, task.preparation, lambda points: advance(READING * points))) as scan:
        if not file.units_stated:
            screen.say(f"{file.path}: states no unit, so metres are assumed; --units changes that")
        for field in scan.blank_fields:
            screen.say(f"{file.path}: {field} is zero throughout; labelling without it")
        return scan, label_scan(model, task, scan, lambda points: advance((1 - READING - WRITING) * points), placement)


def _targets(inputs: list[Path], out: Path) -> dict[Path, Path]:
    """Where each scan goes."""
    scans = pv_data.find_scans(inputs)
    if inputs == scans[:1] and out.suffix and not out.is_dir():
        targets = {scans[0]: out}
    elif out.is_file() or (out.suffix.lower() in SUFFIXES and not out.is_dir()):
        raise PointDataError(out, "must be a folder, or for one input file a new .las or .laz file")
    else:
        targets = {scan: out / scan.name for scan in scans}
    sources: dict[str, Path] = {}
    for scan, target in targets.items():
        if target.exists() and target.samefile(scan):
            raise PointDataError(target, "is the input; choose another output")
        if (other := sources.setdefault(target.name.lower(), scan)) != scan:
            raise PointDataError(target, f"would be the output of both {other} and {scan}")
    return targets


def _check_output(file: LasReader, target: Path, task: Task) -> None:
    pv_data.check_writable(file, target)
    if (code := max(label.codes[0] for label in task.classes)) > file.max_code:
        cause = f"its point format holds codes up to {file.max_code}, but the model writes {code}"
        raise PointDataError(file.path, f"{cause}; convert it to LAS 1.4, format 6 or higher")
