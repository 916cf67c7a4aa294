"""The measurements that a model can read besides position, and how they become features.

Each encoding is relative to its block, so that the scale of a sensor's intensity or colour does not matter,
and gives zeros where a field was not recorded.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


def _returns(values: np.ndarray) -> np.ndarray:
    number, total = values.clip(1, 5).T
    return np.stack([number < total, total > 1, (number - 1) / 2]).T


def _brightness(values: np.ndarray) -> np.ndarray:
    if not np.ptp(values, axis=0).any():
        return np.zeros_like(values)
    return np.log(0.1 + 0.9 * values / np.median(values[values > 0])).clip(max=3)


class Field(NamedTuple):
    dimensions: tuple[str, ...]  # in a LAS file
    channels: int
    encode: Callable[[np.ndarray], np.ndarray]  # (N, dimensions) float32 to (N, channels)


FIELDS = {
    "returns": Field(("return_number", "number_of_returns"), 3, _returns),
    "intensity": Field(("intensity",), 1, _brightness),
    "colour": Field(("red", "green", "blue"), 3, _brightness),
}
