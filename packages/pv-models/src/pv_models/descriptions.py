"""Descriptions: JSON files that give a network's family, and the settings in which it differs from a preset."""

from dataclasses import is_dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_type_hints

import msgspec
import torch

from pv_data.files import naming
from pv_models.devices import gist
from pv_models.registry import FAMILIES, create_model

MAX_BYTES, MAX_PARAMETERS = 2**20, 500_000_000
FROM_DATA = "in_channels", "num_classes", "categories"


class Described(NamedTuple):
    family: str
    settings: dict[str, Any]  # keywords of `create_model`


def read_description(path: str | PathLike[str]) -> Described:
    """Raises ValueError, with the file's name, for anything but a description."""
    with naming(path := Path(path)):
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{path}: is too large for the description of a network")
        try:
            return parse_description(msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, Any]))
        except (ValueError, TypeError, RecursionError) as error:
            raise ValueError(f"{path}: is not the description of a network: {error}") from error


def parse_description(found: dict[str, Any]) -> Described:
    """The same from decoded JSON. Without "family" it describes PIDS."""
    found = dict(found)
    if (family := found.pop("family", "pids")) not in list(FAMILIES):
        raise ValueError(f"its family is {family!r}, not one of {', '.join(FAMILIES)}")
    hints = {key: hint for key, hint in get_type_hints(FAMILIES[family].config).items() if key not in FROM_DATA}
    _check_keys(found, hints)
    if not found:
        raise ValueError("it sets nothing")
    return Described(family, {key: _convert(key, value, hints[key]) for key, value in found.items()})


def check_description(path: str | PathLike[str], preset: str) -> None:
    """Raise ValueError unless the file turns this preset into a network of a sensible size."""
    settings = read_description(path).settings
    try:
        with torch.device("meta"):
            size = sum(weight.numel() for weight in create_model(preset, **settings).parameters())
    except (ValueError, RuntimeError, TypeError) as error:  # torch raises the last two for sizes that it cannot hold
        raise ValueError(f"{path}: {gist(error)}") from error
    if size > MAX_PARAMETERS:
        raise ValueError(f"{path}: describes {size:,} parameters, and the limit is {MAX_PARAMETERS:,}")


def _convert(key: str, value: Any, hint: Any) -> Any:
    try:
        return msgspec.convert(value, hint)
    except msgspec.ValidationError as error:
        raise ValueError(f"its {key} is wrong: {error}") from error


def _check_keys(found: dict[str, Any], hints: dict[str, Any]) -> None:
    """msgspec would pass over a misspelt key of a stage."""
    for key, value in found.items():
        if key not in hints:
            raise ValueError(f"it has the key {key!r}, where the keys are {', '.join(hints)}")
        for part in filter(is_dataclass, get_args(hints[key])):
            for item in value if isinstance(value, list) else ():
                _check_keys(item if isinstance(item, dict) else {}, get_type_hints(part))
