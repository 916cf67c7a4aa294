"""From a command's options to its device and its kind of data. Each imports what it needs when it is called."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pv_models.cli.options import Dataset
from pv_models.cli.screen import Screen

if TYPE_CHECKING:
    from pv_models.datasets.base import Benchmark
    from pv_models.devices import Placement


def on_device(device: str, screen: Screen) -> AbstractContextManager["Placement"]:
    from pv_models.devices import placed

    return placed(device, screen.notice)


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def kind_of(
    data: list[Path],
    dataset: Dataset | None,
    choices: Iterable[str],
    for_files: Iterable[str],
    for_benchmarks: Iterable[str],
    *,
    likely: str | None,
    classifying: bool = False,
) -> tuple[type["Benchmark"], Path] | None:
    """The kind of data, unless it is LAS files. Options that would do nothing on it are refused."""
    from pv_models.datasets import KINDS, recognise

    found = recognise(data, dataset or likely, classifying=classifying)
    if dataset and not (found and found[0].name == dataset):
        raise ValueError(f"{data[0]}: does not have the layout of {KINDS[dataset].title}")
    idle = [n for n in (*for_files, *choices) if n not in found[0].takes] if found else [*choices, *for_benchmarks]
    if idle:
        flag = idle[0].replace("classes", "class").replace("_", "-")
        raise ValueError(f"--{flag} does not apply to {found[0].title if found else 'LAS files'}")
    return found


def trained_on(model: Path) -> str | None:
    """The kind of data, unless it was LAS files."""
    from pv_models.checkpoint import load_model

    origin = load_model(model).origin
    return origin.recipe.dataset if origin else None
