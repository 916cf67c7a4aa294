"""Point-Voxel CNNs: layers, networks, model files, training and prediction."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pv_models.checkpoint import ModelFileError, load_model, save_model
    from pv_models.inference import optimize
    from pv_models.registry import create_model, list_models

__all__ = ["ModelFileError", "create_model", "list_models", "load_model", "optimize", "save_model"]


def __getattr__(name: str) -> Any:
    # On first use, so that `pv3d --help` does not wait for torch.
    for module in ("registry", "inference", "checkpoint") if name in __all__ else ():
        if found := getattr(import_module(f"{__name__}.{module}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
