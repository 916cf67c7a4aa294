"""pv3d evaluate, on a benchmark, on class folders or on frames."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pv_data.files import check_new_folder
from pv_models.checkpoint import ModelFileError, load_model
from pv_models.choosing import check_labels, choose_model
from pv_models.cli.screen import Report, Screen, abridged
from pv_models.datasets.base import Benchmark, Options
from pv_models.datasets.clouds import Evaluation
from pv_models.devices import Placement
from pv_models.inference import optimize
from pv_models.networks.base import Network
from pv_models.recipes import Recipe
from pv_models.recipes.composing import misfit, published
from pv_models.registry import family_of


def run(
    path: Path,
    network: dict[str, Any],
    kind: type[Benchmark],
    root: Path,
    choices: dict[str, Any],
    changes: dict[str, Any],
    placement: Placement,
    screen: Screen,
) -> Report:
    """`network` has arguments of `load_model`, choices those of `Options`, and changes those of `Recipe`."""
    suited = kind.preset, kind.labels, kind.title
    if "arch" in network:
        network = network | {"arch": choose_model(network["arch"], *suited)}
    elif network:
        raise ValueError(f"--{next(iter(network))} goes with --arch; a pv3d model file has its own")
    model = load_model(path, **network)
    origin, family = model.origin, family_of(model)
    if model.task or (origin and origin.recipe.dataset != kind.name):
        data = origin.recipe.dataset if origin else "LAS files"
        hint = "; if their ids are its, give --dataset semantickitti" * (
            (data, kind.name) == ("semantickitti", "frames")
        )
        raise ModelFileError(path, f"was trained on {data}, so it cannot be scored on {kind.title}{hint}")
    if kind.own and not origin:
        raise ModelFileError(path, f"has no classes; make a model for {kind.title} with `pv3d train`")
    if "points" in changes and not kind.draws:
        raise ValueError(f"--points does not apply to {kind.title}, as every point is scored")
    check_labels(f"this {family}", model.config.labels, kind.labels, kind.title)
    recipe = origin.recipe if origin else published(kind, choose_model(network.get("arch", family), *suited))
    given = {"test_area": origin and origin.test_area, "recipe": recipe, "origin": origin}
    benchmark = open_benchmark(kind, root, given | choices)
    if cause := misfit(model.config, benchmark):
        raise ModelFileError(path, cause)
    benchmark.prepare_test(screen.bar)
    scores = score(model, benchmark, replace(recipe, **changes), placement, screen)
    screen.say(f"Device:   {placement}")
    return {"model": str(path), "data": str(root), **scores, **placement.describe()}


def open_benchmark(kind: type[Benchmark], root: Path, choices: dict[str, Any]) -> Benchmark:
    if results := choices.get("results"):
        check_new_folder(results)
    return kind(root, Options(**choices))


def score(model: Network, benchmark: Benchmark, recipe: Recipe, placement: Placement, screen: Screen) -> Report:
    """Score a model on the prepared test split, with the recipe's points, seed and batch."""
    origin, departures = model.origin, []
    seen = sorted(set(origin.trained_on) & set(benchmark.parts("test"))) if origin else None
    if seen:
        departures.append(f"NOT A TEST SCORE: the model was trained on {abridged(seen)}.")
        placement.notice(departures[0])
    unknown = "The model does not record its training, which may have included the data that is scored."
    departures += origin.departures if origin else [unknown]
    points = published(type(benchmark), recipe.model).points
    if benchmark.draws and not benchmark.own and recipe.points != points:
        departures.append(f"It is scored on clouds of {recipe.points:,} points, not {points:,}.")

    fast = optimize(model.cpu().float(), graphs=False)
    scores = benchmark.evaluate(Evaluation(fast, recipe.points, recipe.seed, recipe.batch, placement, screen.bar))
    departures, batch = (
        list(dict.fromkeys(departures + benchmark.departures("test"))),
        min(recipe.batch, placement.limit),
    )
    screen.table(scores.header, scores.rows)
    title = "" if benchmark.own else f"{benchmark.title}. "
    screen.say(f"Protocol: {title}{scores.protocol} Seed {recipe.seed}, batch {batch}.")
    screen.departures(departures, own=benchmark.own)
    return {
        "dataset": benchmark.name,
        **scores.values,
        "protocol": scores.protocol,
        "seed": recipe.seed,
        "batch": batch,
        "cloud_points": recipe.points,
        "seen_in_training": seen,
        "departures": departures,
    }
