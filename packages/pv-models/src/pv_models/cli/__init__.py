"""The `pv3d` command. Only its options live here: each job is imported when it runs, so help is instant."""

import atexit
import gc
import signal
import sys
import time
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from pv_models.cli.options import (
    Batch,
    BlockSide,
    Classes,
    Data,
    Detections,
    Device,
    Fields,
    Ignore,
    Json,
    Kind,
    Model,
    Points,
    Precision,
    Results,
    Runs,
    Seed,
    TestArea,
    TrainList,
    Units,
    ValList,
    ValSequences,
    Votes,
    check_device,
)
from pv_models.cli.routing import given, kind_of, on_device, trained_on
from pv_models.cli.screen import Screen

app = typer.Typer(
    help="Label lidar point clouds with a neural network, on an ordinary CPU or a GPU. Start with: pv3d demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option("--out", "-o", metavar="RUN", help="A new folder for the model and its report.")],
    model: Annotated[
        str | None, Option(metavar="NAME", help="A family, family.preset or FILE.json. Default: by the data.")
    ] = None,
    minutes: Annotated[
        float | None,
        Option(help="Budget for the whole command, by default 10. Benchmarks: for the training alone."),
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="Train this many steps instead; repeats exactly.")] = None,
    seed: Seed = None,
    width: Annotated[float | None, Option(min=0.1, max=16, help="Multiplies the network's channels.")] = None,
    classes: Classes = None,
    ignore: Ignore = None,
    fields: Fields = None,
    block: BlockSide = None,
    units: Units = None,
    recipe: Annotated[
        Path | None, Option(metavar="FILE", help="Benchmarks: your own recipe; `pv3d recipe` prints one to change.")
    ] = None,
    resolution: Annotated[float | None, Option(min=0.01, max=8, help="Benchmarks: multiplies the grids.")] = None,
    mutual: Annotated[
        bool | None, Option("--mutual/--no-mutual", help="Benchmarks: deep mutual learning of two networks.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="Benchmarks: fit the schedule into this many epochs.")] = None,
    batch: Batch = None,
    points: Points = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Benchmarks: any key of the recipe. Repeatable.")
    ] = None,
    no_evaluate: Annotated[bool, Option("--no-evaluate", help="Benchmarks: leave the test split alone.")] = False,
    test_area: TestArea = None,
    train_list: TrainList = None,
    val_list: ValList = None,
    detections: Detections = None,
    results: Results = None,
    val_sequences: ValSequences = None,
    votes: Votes = None,
    runs: Runs = None,
    dataset: Kind = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Train a model on your own data, or on a benchmark by its published recipe.

    On LAS files without --class, every code is a class except 0, 7, 12 and 18. With it, a class's codes are merged,
    the first is written, and codes not listed are neither trained on nor scored.

    A folder of class folders trains a classifier of shapes. A sensor's frames are sequences/NAME/velodyne/*.bin, with
    labels/*.label beside them. Both take the options of benchmarks.

    The benchmarks are ShapeNet Part, S3DIS, KITTI, ModelNet and SemanticKITTI. Except on LAS files, the same command
    goes on with a training that was stopped.

    \b
    Examples:
      pv3d train survey/ -o run
      pv3d train survey/ -o run --minutes 5 --class ground=2 --class vegetation=5,3,4
      pv3d train shapes/ -o run --minutes 2
      pv3d train frames/ -o run --ignore 0 --val-sequences car_park
      pv3d train shapenet/ -o run --model pvcnn --width 0.25 --mutual
    """
    started, screen = time.monotonic(), Screen(json)
    shared = given(model=model, minutes=minutes, steps=steps, seed=seed, width=width)
    for_files = given(classes=classes, ignore=ignore, fields=fields, block=block, units=units)
    changes = given(resolution=resolution, mutual=mutual, epochs=epochs, batch=batch, points=points)
    lists = given(train_list=train_list, val_list=val_list, detections=detections, results=results)
    choices = lists | given(test_area=test_area, val_sequences=val_sequences, votes=votes, runs=runs)
    others = given(recipe=recipe, set=settings, no_evaluate=no_evaluate or None)
    if results and no_evaluate:
        raise ValueError("--results are written by the evaluation; leave out --no-evaluate")
    with on_device(device, screen) as placement:
        from pv_models.choosing import may_classify
        from pv_models.cli import scans  # before the benchmarks, as it explains a missing Lightning

        hints: dict[str, Any] = {"likely": "frames" if classes or ignore else None}
        hints["classifying"] = may_classify(model or "")
        if found := kind_of(data, dataset, choices, for_files, changes | others, **hints):
            from pv_models.cli import reproduce
            from pv_models.recipes.composing import compose, parse_settings

            plan = compose(found[0], recipe, parse_settings(settings or []) | shared | changes)
            choices |= for_files
            report = reproduce.run(*found, choices, plan, out, not no_evaluate, placement, screen, started)
        else:
            report = scans.run(data, out, scans.Options(**shared, **for_files), placement, screen, started)
    screen.say(f"Model: {' and '.join(report[key] for key in ('model', 'peer') if key in report)}")
    screen.result(report)


@app.command()
def predict(
    model: Model,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="LAS or LAZ files, shapes or frames; or folders.")],
    out: Annotated[Path, Option("--out", "-o", metavar="OUT", help="A new file for one input file, else a folder.")],
    units: Units = None,
    votes: Votes = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Write copies of files with every point classified.

    Only the classification changes. Points marked as noise (7, 18) or withheld keep theirs.

    A classifier writes one CSV file. A model of frames writes .label files, to a folder or a .zip file.

    \b
    Examples:
      pv3d predict run tile.laz -o labelled.laz
      pv3d predict run tiles/ -o labelled/
      pv3d predict run shapes/ -o labels.csv
      pv3d predict run semantickitti/ -o submission.zip
    """
    from pv_models.cli import _predict
    from pv_models.recipes import FRAMES, SHAPES

    screen = Screen(json)
    with on_device(device, screen) as placement:
        by_recipe = (trained := trained_on(model)) in SHAPES + FRAMES
        if units if by_recipe else votes:
            flag = "units" if by_recipe else "votes"
            raise ValueError(f"--{flag} does not apply to a model of {trained or 'LAS files'}")
        if by_recipe:
            report = screen.result(_predict.run_by_recipe(model, inputs, out, votes, placement, screen))
        else:
            report = screen.result(_predict.run(model, inputs, out, units, placement, screen))
    if report["failed"]:
        raise typer.Exit(1)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    classes: Classes = None,
    units: Units = None,
    arch: Annotated[
        str | None, Option(metavar="NAME", help="Benchmarks: MODEL is a checkpoint of this network by PVCNN's authors.")
    ] = None,
    width: Annotated[float | None, Option(min=0.01, max=16, help="With --arch: the checkpoint's width.")] = None,
    resolution: Annotated[float | None, Option(min=0.01, max=8, help="With --arch: its resolution.")] = None,
    seed: Seed = None,
    batch: Batch = None,
    points: Points = None,
    test_area: TestArea = None,
    val_list: ValList = None,
    detections: Detections = None,
    results: Results = None,
    val_sequences: ValSequences = None,
    votes: Votes = None,
    runs: Runs = None,
    dataset: Kind = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Score a model on your labelled data, by its own classes or those given, or on a benchmark by its protocol.

    \b
    Examples:
      pv3d evaluate run test/
      pv3d evaluate run test/ --class ground=2 --class other=1,3,4,5,6 --json
      pv3d evaluate run shapenet/
      pv3d evaluate shapenet.pvcnn.c0p25.pth.tar shapenet/ --arch pvcnn.shapenet --width 0.25
    """
    from pv_models.cli import _evaluate, _score
    from pv_models.recipes import OWN

    screen = Screen(json)
    network, changes = (
        given(arch=arch, width=width, resolution=resolution),
        given(seed=seed, batch=batch, points=points),
    )
    choices = given(
        test_area=test_area, val_list=val_list, detections=detections, results=results, votes=votes, runs=runs
    )
    choices |= given(val_sequences=val_sequences)
    for_files = given(classes=classes, units=units)
    with on_device(device, screen) as placement:
        trained = None if network else trained_on(model)
        likely = trained if trained in OWN else None
        if found := kind_of(data, dataset, choices, for_files, network | changes, likely=likely):
            screen.result(_score.run(model, network, *found, choices | for_files, changes, placement, screen))
        else:
            screen.result(_evaluate.run(model, data, classes, units, placement, screen))


@app.command()
def recipe(name: Annotated[str | None, Argument(metavar="[NAME]", help="Such as pvcnn.shapenet.")] = None) -> None:
    """Print a published recipe, to change and give to `pv3d train --recipe`. Without a name, list them.

    \b
    Example:
      pv3d recipe pvcnn.shapenet > mine.toml
    """
    from pv_models.recipes import PUBLISHED

    if name is not None and name not in PUBLISHED:
        raise ValueError(f"there is no published recipe named {name!r}; there are {', '.join(PUBLISHED)}")
    print(PUBLISHED[name].read_text("utf-8").rstrip() if name else "\n".join(PUBLISHED))


@app.command()
def profile(
    model: Annotated[str, Argument(metavar="MODEL", help="A run folder, a model file or a network's name.")],
    data: Annotated[
        list[Path] | None, Argument(metavar="DATA", help="LAS or LAZ files, or folders. Default: generated.")
    ] = None,
    width: Annotated[float | None, Option(min=0.01, max=16, help="With a name: multiplies the channels.")] = None,
    resolution: Annotated[float | None, Option(min=0.01, max=8, help="With a name: multiplies the grids.")] = None,
    precision: Annotated[Precision, Option(help="Of the optimized network.")] = Precision.float32,
    clouds: Annotated[int, Option(min=1, max=1024, help="Blocks in the batch, at most.")] = 8,
    points: Annotated[
        int | None, Option(min=1, max=10**7, help="Points in each block. Default: as the model prepares it, else 4096.")
    ] = None,
    repeats: Annotated[int, Option(min=1, help="Timed calls.")] = 5,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write the layers to a new CSV file.")] = None,
    units: Units = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Measure a model's time, memory and multiply-adds by layer.

    Time is split into irregular access, dynamic kernels, computation and the Python between them.

    \b
    Examples:
      pv3d profile run tile.laz
      pv3d profile pvcnn.s3dis --width 0.25 --csv layers.csv
    """
    from pv_models.cli import _profile

    options = _profile.Options(width, resolution, precision.value, clouds, points, repeats, units)
    screen = Screen(json)
    with on_device(device, screen) as placement:
        screen.result(_profile.run(model, data or [], csv, options, placement, screen))


@app.command()
def info(
    file: Annotated[Path, Argument(metavar="FILE", help="A LAS or LAZ file, a model file or a run folder.")],
    device: Annotated[str, Option(metavar="NAME", callback=check_device, help="Accepted, and not needed.")] = "auto",
    json: Json = False,
) -> None:
    """Describe a point cloud or a model.

    \b
    Examples:
      pv3d info tile.laz
      pv3d info run --json
    """
    from pv_models.cli import _info

    screen = Screen(json)
    screen.result(_info.run(file, screen))


@app.command()
def demo(
    out: Annotated[Path | None, Option("--out", "-o", help="A new folder. Default: pv3d-demo.")] = None,
    steps: Annotated[int, Option(min=1, help="Training steps.")] = 600,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Generate a small survey, train on it and label an unseen tile.

    \b
    Example:
      pv3d demo
    """
    from pv_models.cli import _demo

    screen = Screen(json)
    with on_device(device, screen) as placement:
        screen.result(_demo.run(out, steps, placement, screen))


for plugin in entry_points(group="pv3d.commands"):  # such as `search`, from pv-nas
    app.command(plugin.name)(plugin.load())


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that drafts are removed
    # Importing torch makes so many objects that searching them for garbage costs a second, at start and at exit.
    gc.set_threshold(200_000)
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())  # Triton would print them as leaks
    try:
        app()
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError as error:
        sys.exit(f"error: out of memory: {error}".removesuffix(": "))
