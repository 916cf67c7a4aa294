"""Model files: safetensors, with all else that prediction needs as JSON in the metadata."""

import zlib
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from torch import Tensor

from pv_data.errors import PointDataError
from pv_data.files import new_file
from pv_models import authors
from pv_models.networks.base import Network
from pv_models.networks.config import Config
from pv_models.origin import Origin
from pv_models.registry import FAMILIES, create_model, family_of
from pv_models.task import Task

FORMAT_VERSION = 1
RUN_MODEL = "model.safetensors"


class ModelFileError(PointDataError):
    """A model file that cannot be used. Its message names the file and the cause."""


@dataclass(frozen=True)
class _Version:
    format_version: int


@dataclass(frozen=True)
class _Header(_Version):
    family: str
    config: Any  # of the family
    task: Task | None
    origin: Origin | None = None


def save_model(model: Network, path: str | PathLike[str]) -> None:
    """Write a network from `create_model` or `load_model`, whole or not at all. Replaces any file at path."""
    family = family_of(model)
    state = {key: tensor.detach().cpu().contiguous() for key, tensor in model.state_dict().items()}
    if cause := _mismatch(state, _skeleton(family, model.config)):
        raise ValueError(
            f"cannot save this model, because {cause}; save the original, not an optimized or altered copy"
        )
    header = msgspec.json.encode(_Header(FORMAT_VERSION, family, model.config, model.task, model.origin)).decode()
    # One key, because safetensors writes several in an order that changes from run to run.
    metadata = {"pv3d": f'{header[:-1]},"crc32":{checksum(header, state)}}}'}
    with new_file(Path(path), replace=True) as file:
        file.write(safetensors.torch.save(state, metadata))


def load_model(
    path: str | PathLike[str], *, arch: str | None = None, width: float = 1.0, resolution: float = 1.0, **changes: Any
) -> Network:
    """Load a model file or run folder, on the CPU and in eval mode. No code from the file is run.

    With `arch`, such as "pvcnn.s3dis", the file is a checkpoint of PVCNN's authors. Those do not record
    the other arguments, which are those of `create_model`, and a wrong resolution cannot be noticed.

    Raises:
        ModelFileError: the file is missing, damaged, from a later release or of another network.
    """
    if arch is None and (changes or (width, resolution) != (1, 1)):
        raise ValueError("a pv3d model file records its own settings; give them only with arch=")
    path = Path(path)
    if arch is None and path.is_dir():
        path /= RUN_MODEL
    with torch.device("meta"):
        blank = None if arch is None else create_model(arch, width=width, resolution=resolution, **changes)
    if not path.is_file():
        raise ModelFileError(path, "no such model file")
    try:
        model, state = _read(path) if blank is None else (blank, authors.convert(authors.read_state(path), blank))
        if cause := _mismatch(state, model):
            raise ValueError(cause)
        model.load_state_dict(state, assign=True)
    except ModelFileError:
        raise
    except Exception as error:  # parsers fail in many ways on damaged bytes
        kind = "a pv3d model" if arch is None else f"a checkpoint of {arch} at width {width}"
        cause = " ".join(str(error).split()) or type(error).__name__
        raise ModelFileError(path, f"damaged, or not {kind}: {cause}") from error
    return model.eval()


def _read(path: Path) -> tuple[Network, dict[str, Tensor]]:
    with path.open("rb") as raw:
        if raw.read(4) in (b"PK\x03\x04", b"\x80\x02\x8a\x0a"):
            raise ModelFileError(
                path, "is a PyTorch checkpoint; name its network: pv3d evaluate --arch, or load_model(path, arch=...)"
            )
    with safetensors.safe_open(path, "pt") as file:
        if (text := (file.metadata() or {}).get("pv3d")) is None:
            raise ValueError("it has no pv3d metadata")
        if (version := msgspec.json.decode(text, type=_Version).format_version) != FORMAT_VERSION:
            raise ModelFileError(path, f"has format version {version}, but this pv3d reads {FORMAT_VERSION}; upgrade")
        state = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    described, _, stored = text.rpartition(',"crc32":')
    if stored != f"{checksum(described + '}', state)}}}":
        raise ValueError("its checksum is wrong")
    header = msgspec.json.decode(text, type=_Header)
    if header.family not in FAMILIES:
        raise ModelFileError(path, f"holds a {header.family!r} network, which this pv3d does not have; upgrade")
    model = _skeleton(header.family, msgspec.convert(header.config, FAMILIES[header.family].config))
    model.origin = header.origin
    model.task = task = header.task
    if task and (task.preparation.channels, len(task.classes)) != (
        model.config.in_channels,
        model.config.num_classes,
    ):
        raise ValueError("its classes or fields do not fit its network")
    if model.origin and not model.origin.fits(model.config):
        raise ValueError("its classes do not fit its network")
    return model, state


def _skeleton(family: str, config: Config) -> Network:
    """The network without storage, so that a file cannot ask for more memory than its own size."""
    with torch.device("meta"):
        return FAMILIES[family].network(config)


def _mismatch(state: dict[str, Tensor], model: Network) -> str | None:
    """Why state cannot be the model's, if so."""
    wanted = model.state_dict()
    if odd := sorted(wanted.keys() ^ state.keys()):
        return f"{odd[0]} is {'missing' if odd[0] in wanted else 'extra'}"
    for key, tensor in state.items():
        if tensor.shape != wanted[key].shape:
            return f"{key} has shape {tuple(tensor.shape)} instead of {tuple(wanted[key].shape)}"
        if not tensor.isfinite().all():
            return f"{key} has NaN or infinite values"
    return None


def checksum(header: str, state: dict[str, Tensor]) -> int:
    """safetensors has none, and a flipped bit would otherwise give wrong labels without a word."""
    crc = zlib.crc32(header.encode())
    for key in sorted(state):
        crc = zlib.crc32(state[key].reshape(-1).view(torch.uint8).numpy().data, crc)
    return crc
