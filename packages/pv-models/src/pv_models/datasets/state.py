"""The file from which a stopped training goes on: safetensors, so that loading it runs no code."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from pv_data import PointDataError, new_file
from pv_models.checkpoint import checksum


class State(NamedTuple):
    weights: dict[str, Tensor]
    moments: dict[int, dict[str, Tensor]]  # the optimizer's, by parameter
    steps: int
    seconds: float


def save_state(path: Path, state: State, job: dict[str, Any], *, replace: bool) -> None:
    """`job` is what must be the same to go on."""
    tensors = {f"weights/{key}": tensor for key, tensor in state.weights.items()}
    tensors |= {f"{number}/{key}": tensor for number, own in state.moments.items() for key, tensor in own.items()}
    tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    header = json.dumps([job, state.steps, state.seconds])
    with new_file(path, replace=replace) as file:
        file.write(safetensors.torch.save(tensors, {"state": header, "crc32": str(checksum(header, tensors))}))


def load_state(path: Path) -> tuple[State, dict[str, Any]]:
    """The state, and its job as JSON gives it back."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, tensors = file.metadata(), {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        if metadata["crc32"] != str(checksum(metadata["state"], tensors)):
            raise ValueError("its checksum is wrong")
        job, steps, seconds = json.loads(metadata["state"])
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in tensors.items():
            group, _, key = name.partition("/")
            groups[group][key] = tensor
        return State(groups.pop("weights"), {int(number): own for number, own in groups.items()}, steps, seconds), job
    except Exception as error:  # parsers fail in many ways on damaged bytes
        raise PointDataError(path, f"is damaged, so this run cannot go on; train into a new folder: {error}") from error
