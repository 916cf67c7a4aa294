"""Classes, and the codes that stand for them in LAS files and in the labels of sensor frames."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

NOISE = (7, 18)
NOT_CLASSES = (0, 12, *NOISE)  # never classified, overlap and noise
_ASPRS = {
    0: "never classified",
    1: "unclassified",
    2: "ground",
    3: "low vegetation",
    4: "medium vegetation",
    5: "high vegetation",
    6: "building",
    7: "low noise",
    9: "water",
    10: "rail",
    11: "road surface",
    12: "overlap",
    13: "wire guard",
    14: "wire conductor",
    15: "transmission tower",
    16: "wire connector",
    17: "bridge deck",
    18: "high noise",
}


@dataclass(frozen=True)
class LabelClass:
    """Points with any of the codes belong to the class. Prediction writes the first."""

    name: str
    codes: tuple[int, ...]
    largest: ClassVar[int] = 255
    noise: ClassVar[tuple[int, ...]] = NOISE

    def __post_init__(self) -> None:
        if not (self.name.isprintable() and self.codes and all(0 <= code <= self.largest for code in self.codes)):
            raise ValueError(f"a class needs a printable name and codes from 0 to {self.largest}, not {str(self)!r}")
        if set(self.codes) & set(self.noise):
            raise ValueError(f"{self}: points marked as noise (7, 18) keep their code, so they form no class")

    def __str__(self) -> str:
        return f"{self.name}={','.join(map(str, self.codes))}"


class FrameClass(LabelClass):
    """A class in a .label file, whose ids have 16 bits and no fixed meaning."""

    largest, noise = 65_535, ()


L = TypeVar("L", bound=LabelClass)


def parse_classes(texts: Iterable[str], make: type[L] = LabelClass) -> tuple[L, ...]:  # type: ignore[assignment]
    """Read classes written as NAME=CODE,CODE.

    Example:
        >>> parse_classes(["vegetation=5, 3, 4"])
        (LabelClass(name='vegetation', codes=(5, 3, 4)),)
    """
    classes = []
    for text in texts:
        name, _, listed = text.rpartition("=")
        if not name.strip():
            raise ValueError(f"write a class as NAME=CODE or NAME=CODE,CODE, such as ground=2, not {text!r}")
        classes.append(make(name.strip(), parse_codes(listed, make.largest)))
    for kind, items in ("name", [c.name for c in classes]), ("code", [n for c in classes for n in c.codes]):
        for item, count in Counter[Any](items).items():
            if count > 1:
                raise ValueError(f"the class {kind} {item} is given {count} times")
    return tuple(classes)


def parse_codes(text: str, largest: int = LabelClass.largest) -> tuple[int, ...]:
    codes = [code.strip() for code in text.split(",")]
    if not all(code.isdecimal() and int(code) <= largest for code in codes):
        raise ValueError(f"codes are numbers from 0 to {largest} with commas between, such as 5,3,4, not {text!r}")
    return tuple(map(int, codes))


def class_table(classes: Sequence[LabelClass], largest: int = LabelClass.largest) -> np.ndarray:
    """(largest + 1,) int64: the class of each code, or -1."""
    table = np.full(largest + 1, -1)
    for index, label in enumerate(classes):
        table[list(label.codes)] = index
    return table


def code_name(code: int) -> str:
    """The name that the LAS specification gives a code, if any."""
    return _ASPRS.get(code, f"code {code}")


def is_usable(points: Any) -> np.ndarray:
    """Which points of a laspy record are neither withheld nor marked as noise."""
    return ~np.isin(np.asarray(points.classification), NOISE) & (np.asarray(points.withheld) == 0)
