"""The options that several commands share. This imports nothing heavy, so that help is instant."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Unit(StrEnum):
    m = "m"
    ft = "ft"
    us_ft = "us-ft"


class Dataset(StrEnum):
    semantickitti = "semantickitti"
    frames = "frames"
    shapes = "shapes"


class Precision(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"


def check_device(name: str) -> str:
    if not re.fullmatch("auto|cpu|cuda(:[0-9]+)?", name):
        raise ValueError(f"--device must be auto, cpu, cuda or cuda:N, not {name!r}")
    return name


Model = Annotated[Path, Argument(metavar="MODEL", help="A run folder or model file from `pv3d train`.")]
Data = Annotated[
    list[Path],
    Argument(metavar="DATA...", help="Labelled LAS or LAZ files or folders; or class folders, frames or a benchmark."),
]
Kind = Annotated[Dataset | None, Option(help="What DATA is. Default: told from its layout.")]
Classes = Annotated[
    list[str] | None,
    Option("--class", metavar="NAME=CODE,...", help="A class and its codes. Repeat it for each class."),
]
Units = Annotated[Unit | None, Option(help="Unit of the coordinates. Default: what each file states, else m.")]
Device = Annotated[
    str, Option(metavar="NAME", callback=check_device, help="cpu, cuda or cuda:N; auto takes a GPU if one works.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Seed = Annotated[
    int | None, Option(min=0, max=2**32 - 1, help="Seed of all that is random. Default: the recipe's, else 0.")
]
Batch = Annotated[int | None, Option(min=1, max=4096, help="Benchmarks: clouds at a time. Default: the recipe's.")]
Points = Annotated[int | None, Option(min=1, max=10**6, help="Benchmarks: points in a cloud. Default: the recipe's.")]
TestArea = Annotated[
    int | None,
    Option(min=1, max=6, help="S3DIS: the area to score, and not to train on. Default: the model's, else 5."),
]
TrainList = Annotated[Path | None, Option(metavar="FILE", help="KITTI: the frames to train on, one id in each line.")]
ValList = Annotated[Path | None, Option(metavar="FILE", help="KITTI: the frames to score.")]
Detections = Annotated[Path | None, Option(metavar="FILE", help="KITTI: the 2D detections to start from.")]
Results = Annotated[Path | None, Option(metavar="FOLDER", help="KITTI: a new folder for the result files.")]
ValSequences = Annotated[
    list[str] | None, Option(metavar="NAME,...", help="Frames: the sequences to score, and not to train on.")
]
Votes = Annotated[
    int | None,
    Option(min=1, max=100, help="Votes on each shape or point. Default: the recipe's."),
]
Runs = Annotated[int | None, Option(min=1, max=1000, help="KITTI: evaluations to average.")]


Ignore = Annotated[list[str] | None, Option(metavar="CODE,...", help="Without --class: codes that are no class.")]
Fields = Annotated[str | None, Option(help="Inputs: any of returns,intensity,colour, or none. Default: from the data.")]
BlockSide = Annotated[float | None, Option(help="Side of a block in metres. Default: from the data.")]
