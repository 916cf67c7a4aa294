"""Read the checkpoints of PVCNN's authors, without running any code from them."""

import pickle
import re
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch._utils import _rebuild_tensor_v2

from pv_models.layers import Dense, PVConv
from pv_models.layers.dense import Affine

State = dict[str, Tensor]


class _Inert(dict[Any, Any]):
    """Stands in for every class and function that a file names, and does nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    def __setstate__(self, state: Any) -> None: ...
    def append(self, item: Any) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> "_Inert":
        return self


class _Unpickler(pickle.Unpickler):
    # torch's `weights_only` refuses these files, because they also hold the authors' config objects.
    # torch.load resolves the storage types itself, before it asks here.
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            # A new function each time: a pickle can set attributes on whatever it is handed.
            return lambda data, start, size, stride, *_: _rebuild_tensor_v2(data, start, size, stride, False, {})
        return OrderedDict if (module, name) == ("collections", "OrderedDict") else type("Inert", (_Inert,), {})

    def load(self) -> Any:
        # The older format also saves the source of module classes, which torch would compare and write to a file.
        resolve = getattr(self, "persistent_load", _Inert)  # torch sets none for the file header
        self.persistent_load = lambda key: key[1] if key[0] == "module" else resolve(key)  # type: ignore[method-assign]
        return super().load()


def read_state(path: Path) -> State:
    """The tensors under "model", named as in the authors' current code."""
    restricted = SimpleNamespace(
        __name__="restricted",
        Unpickler=_Unpickler,
        load=lambda file, **options: _Unpickler(file, **options).load(),
    )
    with path.open("rb") as file:
        # Given a zip that holds TorchScript, torch.load would hand it to the TorchScript interpreter.
        if torch.serialization._is_zipfile(file) and torch.serialization._is_torchscript_zip(
            torch._C.PyTorchFileReader(file)
        ):
            raise ValueError("it is a TorchScript program")
        file.seek(0)
        saved = torch.load(file, map_location="cpu", pickle_module=restricted, weights_only=False)
    state = {key.removeprefix("module."): tensor for key, tensor in saved.get("model", saved).items()}
    if "cloud_features.0.weight" in state:  # files of December 2019 have one flat list of layers here
        flat = re.compile(r"(?<=^cloud_features\.)\d+")
        state = {flat.sub(lambda m: "{}.{}".format(*divmod(int(m[0]), 3)), k): v for k, v in state.items()}
    return state


def convert(state: State, model: Any) -> State:
    """The authors' tensors under our names and in our layout. Raises ValueError if they are another network's."""
    left, names = dict(state), {module: name for name, module in model.named_modules()}
    ours: State = {}

    def take(key: str) -> Tensor:
        if key not in left:
            raise ValueError(f"it has no tensor {key}")
        return left.pop(key)

    def affine(layer: Any, linear: str, norm: str = "") -> None:
        assert isinstance(layer, Affine)
        weight = take(f"{linear}.weight")  # (out, in, ...)
        weight = weight.flatten(1).T if isinstance(layer, Dense) else weight.flatten(2).permute(2, 1, 0)
        ours[f"{names[layer]}.weight"], ours[f"{names[layer]}.bias"] = (
            weight.contiguous(),
            take(f"{linear}.bias"),
        )
        if layer.norm is not None:
            ours.update({f"{names[layer.norm]}.{key}": take(f"{norm}.{key}") for key in layer.norm.state_dict()})

    def block(layer: nn.Module, prefix: str) -> None:
        if not isinstance(layer, PVConv):
            return affine(layer, f"{prefix}layers.0", f"{prefix}layers.1")
        for i, conv in enumerate(layer.voxel):
            affine(conv, f"{prefix}voxel_layers.{3 * i}", f"{prefix}voxel_layers.{3 * i + 1}")
        if layer.gate is not None:
            gate = f"{prefix}voxel_layers.{3 * len(layer.voxel)}.fc"
            ours.update({f"{names[layer.gate]}.{key}": take(f"{gate}.{key}") for key in layer.gate.state_dict()})
        block(layer.point, f"{prefix}point_features.")

    if isinstance(model, PVConv):
        block(model, "")
    else:
        for i, layer in enumerate([*model.convs, *model.point]):
            block(layer, f"point_features.{i}.")
        for i, layer in enumerate(model.cloud):
            affine(layer, f"cloud_features.{i}.0", f"cloud_features.{i}.1")
        position = 0
        for layer, rate in zip(model.head, model.config.dropout, strict=True):
            block(layer, f"classifier.{position}.")
            position += 2 if rate else 1
        affine(model.logits, f"classifier.{position}")
        # Their head reads the one-hot category first; ours reads it last, with the other per-cloud inputs.
        ours["head.0.weight"] = ours["head.0.weight"].roll(-model.config.categories, 0)
    if left:
        raise ValueError(f"it has the extra tensor {next(iter(left))}")
    return ours
