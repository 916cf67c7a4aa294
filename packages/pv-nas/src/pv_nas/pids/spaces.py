"""PIDS's search spaces for classification and segmentation, and the widening of what is found in them."""

from dataclasses import replace
from functools import partial

import msgspec

from pv_models.networks.pids import PRESETS
from pv_nas.space import Choices
from pv_nas.workloads.base import Description, NetworkSpace

KERNELS = 5, 7, 13
WIDENING = 1.25
_FIELDS = "kernel", "expansion", "depth", "width", "order"
# For each stage, the values of its expansion, depth, width and order.
_STAGES = (
    ((1,), (1,), (16,), (1,)),
    ((2, 3, 4), (2, 3), (16, 24), (1,)),
    ((2, 3, 4), (2, 3, 4), (24, 32), (1, 2)),
    ((2, 3, 4), (3, 4, 5), (24, 32, 40), (1, 2)),
    ((2, 3, 4), (2, 3, 4), (40, 56, 72), (1, 2)),
    ((2, 3, 4), (3, 4, 5), (64, 80, 96), (1, 2)),
    ((2, 3, 4), (1,), (160,), (1, 2)),
    ((2, 3), (1, 2), (64, 80, 96), (1, 2)),
    ((2, 3), (1, 2), (40, 56, 72), (1, 2)),
    ((2, 3), (1, 2), (24, 32, 40), (1, 2)),
    ((2, 3), (1, 2), (16, 24), (1,)),
)


def widen(description: Description, factor: float = WIDENING) -> Description:
    """Multiply the widths of the stem and the stages, as `create_model` does. The head keeps its own.

    Example:
        >>> wider = widen(CLASSIFICATION.describe(CLASSIFICATION.smallest))
        >>> wider["stem"], [stage["width"] for stage in wider["stages"]], wider["head"]
        (40, [20, 20, 32, 32, 48, 80, 200], 1024)
    """
    if not 0 < factor <= 16:
        raise ValueError(f"the factor of widening must be above 0 and at most 16, not {factor}")
    widths = {key: description[key] for key in ("stem", "stages", "decoder") if key in description}
    config = replace(PRESETS["modelnet40"], **widths).scaled(factor, 1)
    return description | {key: msgspec.json.decode(msgspec.json.encode(getattr(config, key))) for key in widths}


def _describe(preset: str, choices: Choices) -> Description:
    """The stem, head and strides are those of the preset, which PIDS's own search found."""
    config = PRESETS[preset]
    stages = [
        {field: int(choices[f"stage{number}_{field}"]) for field in _FIELDS} | {"stride": stage.stride}
        for number, stage in enumerate((*config.stages, *config.decoder), 1)
    ]
    down = len(config.stages)
    return {"stem": config.stem, "stages": stages[:down], "decoder": stages[down:], "head": config.head}


def _space(preset: str, stages: int) -> NetworkSpace:
    values = {
        f"stage{number}_{field}": own
        for number, row in enumerate(_STAGES[:stages], 1)
        for field, own in zip(_FIELDS, (KERNELS, *row), strict=True)
    }
    return NetworkSpace(values, partial(_describe, preset))


CLASSIFICATION, SEGMENTATION = _space("modelnet40", 7), _space("semantickitti", 11)
