"""Choose the module that runs an operator."""

from importlib import import_module
from types import ModuleType
from typing import Literal

import torch
from torch import Tensor

Backend = Literal["auto", "reference", "numba"]


def load_backend(package: str, backend: Backend, *tensors: Tensor | None) -> ModuleType:
    """The backend of `package` for these tensors, imported on first use. One asked for by name runs or raises."""
    fits_numba = all(
        t.device.type == "cpu" and (t.dtype == torch.float32 or not t.is_floating_point())
        for t in tensors
        if t is not None
    )
    if backend == "reference" or (backend == "auto" and not fits_numba):
        return import_module(f"{package}.reference")
    if backend not in ("auto", "numba"):
        raise ValueError(f"backend must be 'auto', 'reference' or 'numba', not {backend!r}")
    if not fits_numba:
        raise ValueError("the numba backend takes float32 tensors on the CPU; use backend='auto'")
    return import_module(f"{package}._numba")
