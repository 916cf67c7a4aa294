"""Read the checkpoints of PVCNN's authors, without running any code from them."""

import pickle
import re
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._utils import _rebuild_tensor_v2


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


def read_state(path: Path) -> dict[str, Tensor]:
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
