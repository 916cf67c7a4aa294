"""A discrete search space. Strategies see its points as indices, and users as choices."""

import math
import reprlib
from collections.abc import Collection, Hashable, Iterator, Mapping
from numbers import Real
from random import Random
from typing import Any

import numpy as np

from pv_nas.errors import unknown
from pv_nas.trial import COLUMNS, Choices

__all__ = ["Choices", "Point", "Space"]

Point = tuple[int, ...]  # an index for each decision that has more than one value
MAX_VALUES = 100_000


class Space:
    """Every combination of the values listed for each name. Numbers are ordered by size; other values have no order.

    A value that is listed twice counts once. Values need not be hashable.

    Attributes:
        sizes: (D,) the number of values of each decision that has more than one.
        ordered: (D,) bool.
        size: the number of points.

    Example:
        >>> space = Space({"depth": [3, 1, 2], "stem": [16], "op": ["a", "b"]})
        >>> space.size, space.decode((0, 1))
        (6, {'depth': 1, 'stem': 16, 'op': 'b'})
    """

    def __init__(self, values: Mapping[str, Collection[Any]]) -> None:
        if not isinstance(values, Mapping):
            raise TypeError(f"a space is a mapping of names to lists of values, not {reprlib.repr(values)}")
        if not values:
            raise ValueError("the space has no decisions")
        self.values = {name: _distinct(name, own) for name, own in values.items()}
        self.free = [name for name, own in self.values.items() if len(own) > 1]
        self.sizes = np.array([len(self.values[name]) for name in self.free], int)
        self.ordered = np.array([_numeric(self.values[name]) for name in self.free], bool)
        self.size: int = math.prod(self.sizes.tolist())
        self._first = {name: own[0] for name, own in self.values.items()}
        self._index = {name: {_key(value): i for i, value in enumerate(own)} for name, own in self.values.items()}

    def decode(self, point: Point) -> Choices:
        return self._first | {name: self.values[name][i] for name, i in zip(self.free, point, strict=True)}

    def encode(self, choices: Mapping[str, Any]) -> Point:
        """The point of `choices`, which may leave out the decisions that have one value."""
        if not isinstance(choices, Mapping):
            raise TypeError(f"choices are a mapping of names to values, not {reprlib.repr(choices)}")
        found = {name: self._position(name, value) for name, value in choices.items()}
        try:
            return tuple([found[name] for name in self.free])
        except KeyError as error:
            raise ValueError(f"the choices lack {error}") from None

    def draw(self, random: np.random.Generator) -> Point:
        return tuple(random.integers(self.sizes).tolist())

    def shuffled(self, random: Random) -> Iterator[Point]:
        """Every point once. Fisher-Yates, keeping only what it has moved, so that the space may have any size."""
        moved: dict[int, int] = {}
        sizes = self.sizes.tolist()
        for left in range(self.size, 0, -1):
            place = random.randrange(left)
            number = moved.get(place, place)
            moved[place] = moved.get(left - 1, left - 1)
            point = []
            for size in sizes:
                number, index = divmod(number, size)
                point.append(index)
            yield tuple(point)

    def _position(self, name: str, value: Any) -> int:
        if name not in self._index:
            raise unknown("decision", name, self.values)
        if (index := self._index[name].get(_key(value))) is not None:
            return index
        for index, own in enumerate(self.values[name]):
            if own is value:  # changed in place since, or of a kind whose key does not survive a copy of the space
                return index
        raise ValueError(f"{name!r} has no value {reprlib.repr(value)}; it has {reprlib.repr(self.values[name])}")


def _distinct(name: str, values: Any) -> list[Any]:
    if not isinstance(name, str):
        raise TypeError(f"the name of a decision is a string, not {name!r}")
    if name in COLUMNS:
        raise ValueError(f"a decision cannot be named {name!r}, which is a column of the result; rename it")
    if getattr(values, "ndim", None) in (0, 1):
        values = values.tolist()
    # A set's order changes from one process to the next, and the search would with it.
    if not isinstance(values, Collection) or isinstance(values, str | bytes | Mapping | set | frozenset):
        raise TypeError(
            f"the values of {name!r} must be a list, not the {type(values).__name__} {reprlib.repr(values)}"
        )
    if not 0 < len(values) <= MAX_VALUES:
        raise ValueError(f"{name!r} has {len(values):,} values, but a decision needs 1 to {MAX_VALUES:,}")
    first: dict[Hashable, Any] = {}
    for value in values:
        first.setdefault(_key(value), value)
    own = list(first.values())
    return sorted(own) if _numeric(own) else own


def _key(value: Any) -> Hashable:
    """Equal for values that mean the same: NaN is NaN, but True is not 1."""
    if type(value) in (int, str):
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bool) or (isinstance(value, float) and math.isnan(value)):
        return bool, str(value)
    if isinstance(value, list | tuple):
        return list, *map(_key, value)
    if isinstance(value, Mapping):
        return dict, frozenset(map(_key, value.items()))
    if isinstance(value, set):
        return frozenset(value)
    try:
        hash(value)
    except TypeError:
        return id, id(value)
    return value


def _numeric(values: list[Any]) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) and value == value for value in values)
