"""Predictor files: safetensors, with the kind and the space as JSON in the metadata."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import msgspec
import safetensors.torch
import torch

from pv_data import PointDataError, new_file
from pv_models.checkpoint import checksum
from pv_nas.pids.predictor import PREDICTORS, Predictor

_KEY = "pv3d-predictor"


@dataclass(frozen=True)
class _Header:
    format_version: Literal[1]
    kind: str
    values: dict[str, list[Any]]
    crc32: int


def save_predictor(predictor: Predictor, path: str | PathLike[str]) -> None:
    """Write it whole or not at all. Replaces any file at path."""
    kind, values = predictor.kind, predictor.values
    if msgspec.json.decode(msgspec.json.encode(values, enc_hook=repr)) != values:
        raise ValueError("to be saved, a predictor's values must be JSON's: numbers, strings, booleans, None or lists")
    state = {key: tensor.contiguous() for key, tensor in predictor.state_dict().items()}
    header = msgspec.json.encode(_Header(1, kind, values, checksum(repr((kind, values)), state)))
    with new_file(Path(path), replace=True) as file:
        file.write(safetensors.torch.save(state, {_KEY: header.decode()}))


def load_predictor(path: str | PathLike[str]) -> Predictor:
    """In eval mode. No code from the file is run. Raises PointDataError if it is missing, damaged or no predictor."""
    if not (path := Path(path)).is_file():
        raise PointDataError(path, "no such predictor file")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = msgspec.json.decode((file.metadata() or {}).get(_KEY, "{}"), type=_Header)
            state = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        if header.crc32 != checksum(repr((header.kind, header.values)), state):
            raise ValueError("its checksum is wrong")
        with torch.device("meta"):
            predictor = PREDICTORS[header.kind](header.values)
        predictor.load_state_dict(state, assign=True)
    except Exception as error:  # parsers fail in many ways on damaged bytes
        raise PointDataError(path, f"damaged, or not a pv3d predictor: {' '.join(str(error).split())}") from error
    return predictor.eval()
