"""pv3d train, on a benchmark, on class folders or on frames."""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from pv_data import PointDataError, new_file
from pv_data.files import DRAFTS, check_new_folder
from pv_models.checkpoint import RUN_MODEL, save_model
from pv_models.cli._score import open_benchmark, score
from pv_models.cli.screen import Report, Screen, abridged
from pv_models.datasets.base import Benchmark
from pv_models.datasets.state import State, load_state, save_state
from pv_models.datasets.training import Batches, Training
from pv_models.devices import Placement
from pv_models.networks.base import Network
from pv_models.origin import Origin
from pv_models.recipes import Recipe, composing

STATE, PEER_MODEL, REPORT = "state.safetensors", "peer.safetensors", "report.json"


def run(
    kind: type[Benchmark],
    root: Path,
    choices: dict[str, Any],
    recipe: Recipe,
    out: Path,
    evaluate: bool,
    placement: Placement,
    screen: Screen,
    started: float,
) -> Report:
    if not (out / STATE).exists():
        check_new_folder(out)
    benchmark = open_benchmark(kind, root, choices | {"recipe": recipe})
    samples = benchmark.prepare_training(screen.bar)
    recipe = benchmark.adapt(recipe)
    torch.manual_seed(recipe.seed)
    models = [composing.build(recipe, benchmark) for _ in range(1 + recipe.mutual)]
    batches = Batches(benchmark, samples, recipe)
    if evaluate := evaluate and benchmark.scorable:
        benchmark.prepare_test(screen.bar)
    parts = benchmark.parts("training")
    departures = benchmark.departures("training") + composing.departures(kind, replace(recipe, batch=batches.size))
    source = root if kind.own else abridged(parts)
    screen.say(f"Data:     {kind.title}, {samples:,} sample{'s' * (samples > 1)} from {source}")
    for line in benchmark.summary():
        screen.say(line)
    screen.say(f"Network:  {recipe.model}, {sum(p.numel() for p in models[0].parameters()):,} parameters")
    size = f"cloud{'s' * (batches.size > 1)} of {'up to ' * bool(benchmark.names)}{recipe.points:,} points"
    screen.say(f"Batches:  {batches.size} {size}, {batches.per_epoch:,} in an epoch")
    screen.say(f"Device:   {placement}")
    screen.departures(departures, own=kind.own)

    steps, seconds = _train(models, batches, out, placement, screen, started)
    if not kind.own:
        departures.append(kind.ending)
        if recipe.is_short(steps):
            unused = ", and the running mean of the weights is not used" * bool(recipe.ema)
            departures.append(f"The run is short, so batch norm's statistics are measured anew at its end{unused}.")
    origin = Origin(recipe, steps, parts, benchmark.options.test_area, departures, benchmark.names, benchmark.codes)
    files = dict(zip(("model", "peer"), (out / RUN_MODEL, out / PEER_MODEL)[: len(models)], strict=False))
    for model, path in zip(models, files.values(), strict=True):
        model.origin = origin
        save_model(model, path)
    screen.say(f"Trained {steps:,} steps in {seconds:,.0f} s.")

    report: Report = {name: str(path) for name, path in files.items()} | {"data": str(root), **origin.describe()}
    report |= {"seed": recipe.seed, "batch": batches.size, "training_seconds": seconds, "protocol": None}
    if evaluate:
        report |= score(models[0], benchmark, replace(recipe, batch=batches.size), placement, screen)
    report |= placement.describe() | {"seconds": time.monotonic() - started}
    if kind.own and recipe.minutes:
        screen.say(f"It took {report['seconds']:,.0f} s in all.")
        screen.overrun(report["seconds"], 60 * recipe.minutes)
    with new_file(out / REPORT, replace=True) as file:
        file.write(json.dumps(report, indent=2).encode())
    for path in (*out.glob(DRAFTS), out / STATE):
        path.unlink(missing_ok=True)
    return report


def _train(
    models: list[Network], batches: Batches, out: Path, placement: Placement, screen: Screen, started: float
) -> tuple[int, float]:
    """Go on from the folder's state, if it has one. Returns the steps and seconds of all sittings."""
    recipe, benchmark = batches.recipe, batches.benchmark
    data = {"trained_on": benchmark.parts("training"), "samples": batches.samples, "config": models[0].config}
    data |= {"classes": [benchmark.names, benchmark.codes]} if benchmark.names else {}
    job = json.loads(msgspec.json.encode(recipe.describe() | data))
    ours = (out / STATE).exists()  # otherwise the first save claims the folder, against a run that began meanwhile

    def save(state: State, loss: float) -> None:
        nonlocal ours
        if not ours:
            check_new_folder(out)
        save_state(out / STATE, state, job, replace=ours)
        ours = True
        save_recipe()
        screen.say(f"Step {state.steps:,}, epoch {state.steps / batches.per_epoch:.1f}: loss {loss:.3f}")

    def save_recipe() -> None:
        with new_file(out / "recipe.toml", replace=True) as file:
            file.write(msgspec.toml.encode(recipe.describe()))

    with screen.bar("Training", 1) as advance:
        training = Training(models, batches, placement, save, advance, started)
        if ours:
            state, began = load_state(out / STATE)
            if changed := sorted(key for key in job | began if job.get(key) != began.get(key)):
                cause = f"holds a stopped run that differs in {', '.join(changed)}"
                raise PointDataError(out, f"{cause}; repeat its command to go on, or choose a new folder")
            screen.say(f"Going on from step {state.steps:,}.")
            training.resume(state)
            save_recipe()
        training.finish()
    return training.steps, training.seconds
