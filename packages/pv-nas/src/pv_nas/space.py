"""A discrete search space. Strategies see its points as indices, and users as choices."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

Choices = dict[str, Any]
Point = tuple[int, ...]  # an index for each decision that has more than one value


class Space:
    """Every combination of the values listed for each name. Numbers are ordered by size; other values have no order.

    Attributes:
        sizes: (D,) the number of values of each decision that has more than one.
        ordered: (D,) bool.
        size: the number of points.

    Example:
        >>> space = Space({"depth": [3, 1, 2], "stem": [16], "op": ["a", "b"]})
        >>> space.size, space.decode((0, 1))
        (6, {'depth': 1, 'stem': 16, 'op': 'b'})
    """

    def __init__(self, values: Mapping[str, Sequence[Any]]) -> None:
        self.values = {name: sorted(own) if _numeric(own) else list(own) for name, own in values.items()}
        self.free = [name for name, own in self.values.items() if len(own) > 1]
        self.sizes = np.array([len(self.values[name]) for name in self.free], int)
        self.ordered = np.array([_numeric(self.values[name]) for name in self.free], bool)
        self.size = math.prod(self.sizes.tolist())

    def decode(self, point: Point) -> Choices:
        index = dict(zip(self.free, point, strict=True))
        return {name: own[index.get(name, 0)] for name, own in self.values.items()}

    def encode(self, choices: Mapping[str, Any]) -> Point:
        return tuple(self.values[name].index(choices[name]) for name in self.free)

    def draw(self, random: np.random.Generator) -> Point:
        return tuple(random.integers(self.sizes).tolist())


def _numeric(values: Sequence[Any]) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
