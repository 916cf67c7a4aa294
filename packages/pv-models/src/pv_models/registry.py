"""Build networks by name."""

import math
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from pv_models.pvcnn import PRESETS, PVCNN

_MODELS = {f"pvcnn.{preset}": config for preset, config in PRESETS.items()}


def list_models() -> list[str]:
    return sorted(_MODELS)


def create_model(name: str, *, width: float = 1.0, resolution: float = 1.0, **changes: Any) -> PVCNN:
    """A new network with random weights.

    Args:
        name: "family.preset", from `list_models`.
        width: multiplies every hidden width, rounding down.
        resolution: multiplies every voxel resolution, rounding down.
        changes: fields of the family's config to replace, such as num_classes, in_channels or depth.

    Example:
        >>> sum(p.numel() for p in create_model("pvcnn.s3dis", width=0.25).parameters())
        166205
    """
    if name not in _MODELS:
        near = get_close_matches(name, _MODELS) or list_models()
        raise ValueError(f"there is no model named {name!r}; try {', '.join(near)}")
    if not (0 < width < math.inf and 0 < resolution < math.inf):
        raise ValueError(f"width and resolution must be positive, not {width} and {resolution}")
    return PVCNN(replace(_MODELS[name], **changes).scaled(width, resolution))
