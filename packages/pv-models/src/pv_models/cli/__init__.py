"""The `pv3d` command. Only its options live here: each job is imported when it runs, so help is instant."""

import atexit
import gc
import re
import signal
import sys
import time
from contextlib import AbstractContextManager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pv_models.cli.screen import Screen

if TYPE_CHECKING:
    from pv_models.devices import Placement

app = typer.Typer(
    help="Label lidar point clouds with a neural network, on an ordinary CPU or a GPU. Start with: pv3d demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Unit(StrEnum):
    m = "m"
    ft = "ft"
    us_ft = "us-ft"


class Precision(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"


def _check_device(name: str) -> str:
    if not re.fullmatch("auto|cpu|cuda(:[0-9]+)?", name):
        raise ValueError(f"--device must be auto, cpu, cuda or cuda:N, not {name!r}")
    return name


def _placed(device: str, screen: Screen) -> AbstractContextManager["Placement"]:
    from pv_models.devices import placed

    return placed(device, screen.notice)


Model = Annotated[Path, Argument(metavar="MODEL", help="A run folder or model file from `pv3d train`.")]
Data = Annotated[list[Path], Argument(metavar="DATA...", help="Labelled LAS or LAZ files, or folders of them.")]
Classes = Annotated[
    list[str] | None,
    Option("--class", metavar="NAME=CODE,...", help="A class and its codes. Repeat it for each class."),
]
Units = Annotated[Unit | None, Option(help="Unit of the coordinates. Default: what each file states, else m.")]
Device = Annotated[
    str, Option(metavar="NAME", callback=_check_device, help="cpu, cuda or cuda:N; auto takes a GPU if one works.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option("--out", "-o", metavar="RUN", help="A new folder for the model and its report.")],
    model: Annotated[str, Option(metavar="NAME", help="The network.")] = "pvcnn.scan",
    minutes: Annotated[float | None, Option(help="Wall-clock budget for the whole command. Default: 10.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Train this many steps instead; repeats exactly.")] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Seed of the weights and the sampling.")] = 0,
    classes: Classes = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="CODE,...", help="Without --class: codes that are no class.")
    ] = None,
    fields: Annotated[
        str | None, Option(help="Inputs: any of returns,intensity,colour, or none. Default: from the data.")
    ] = None,
    block: Annotated[float | None, Option(help="Side of a block in metres. Default: from the data.")] = None,
    width: Annotated[float, Option(min=0.1, max=16, help="Multiplies the network's channels.")] = 1.0,
    units: Units = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Train a model on labelled files.

    Without --class, every code is a class except 0, 7, 12 and 18. With it, the codes of a class are merged,
    the first is written, and codes not listed are neither trained on nor scored.

    \b
    Examples:
      pv3d train survey/ -o run
      pv3d train survey/ -o run --minutes 5 --class ground=2 --class vegetation=5,3,4
    """
    started = time.monotonic()
    from pv_models.cli import _train

    options = _train.Options(model, minutes, steps, seed, classes, ignore, fields, block, width, units)
    screen = Screen(json)
    with _placed(device, screen) as placement:
        screen.result(_train.run(data, out, options, placement, screen, started))


@app.command()
def predict(
    model: Model,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="LAS or LAZ files, or folders of them.")],
    out: Annotated[Path, Option("--out", "-o", metavar="OUT", help="A new file for one input file, else a folder.")],
    units: Units = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Write copies of files with every point classified.

    Only the classification changes. Points marked as noise (7, 18) or withheld keep theirs.

    \b
    Examples:
      pv3d predict run tile.laz -o labelled.laz
      pv3d predict run tiles/ -o labelled/
    """
    from pv_models.cli import _predict

    screen = Screen(json)
    with _placed(device, screen) as placement:
        report = screen.result(_predict.run(model, inputs, out, units, placement, screen))
    if report["failed"]:
        raise typer.Exit(1)


@app.command()
def evaluate(
    model: Model, data: Data, classes: Classes = None, units: Units = None, device: Device = "auto", json: Json = False
) -> None:
    """Score a model on labelled files, by its own classes or those given.

    \b
    Examples:
      pv3d evaluate run test/
      pv3d evaluate run test/ --class ground=2 --class other=1,3,4,5,6 --json
    """
    from pv_models.cli import _evaluate

    screen = Screen(json)
    with _placed(device, screen) as placement:
        screen.result(_evaluate.run(model, data, classes, units, placement, screen))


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
    with _placed(device, screen) as placement:
        screen.result(_profile.run(model, data or [], csv, options, placement, screen))


@app.command()
def info(
    file: Annotated[Path, Argument(metavar="FILE", help="A LAS or LAZ file, a model file or a run folder.")],
    device: Annotated[str, Option(metavar="NAME", callback=_check_device, help="Accepted, and not needed.")] = "auto",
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
    with _placed(device, screen) as placement:
        screen.result(_demo.run(out, steps, placement, screen))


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
