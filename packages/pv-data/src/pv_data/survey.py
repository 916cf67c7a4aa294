"""What a set of files holds, and the classes and preparation that suit it."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pv_data.blocks import BLOCK, Preparation
from pv_data.buckets import pack
from pv_data.classes import NOT_CLASSES, LabelClass, code_name, is_usable
from pv_data.fields import FIELDS
from pv_data.io import LasReader

PATCH = 2.0  # metres; area is counted in squares of this side that hold a point


@dataclass
class Survey:
    """Counts over the usable points: those neither withheld nor marked as noise."""

    codes: np.ndarray = field(default_factory=lambda: np.zeros(256, np.int64))  # points of each code
    areas: list[float] = field(default_factory=list)  # of each file, in square metres
    # For the fields that every file has: the points of the files in which it varies.
    varied: dict[str, int] = field(default_factory=lambda: dict.fromkeys(FIELDS, 0))

    @property
    def points(self) -> int:
        return int(self.codes.sum())

    @property
    def density(self) -> float:
        """Points per square metre."""
        return self.points / max(sum(self.areas), PATCH**2)

    def classes(self, ignore: Collection[int] = ()) -> tuple[LabelClass, ...]:
        """A class for each code that occurs, unless it is ignored or marks no class."""
        codes = sorted(set(np.flatnonzero(self.codes).tolist()) - {*NOT_CLASSES, *ignore})
        return tuple(LabelClass(code_name(code), (code,)) for code in codes)

    def preparation(self) -> Preparation:
        """Thinning cells of about the point spacing, but blocks that can show a house where the scans can."""
        block = max(BLOCK / math.sqrt(self.density), min(20, math.sqrt(max(self.areas)) / 2))
        fields = tuple(name for name, points in self.varied.items() if 2 * points > self.points)
        return Preparation(float(f"{block:.2g}"), fields)


def survey_files(
    paths: Sequence[Path], units: str | None = None, advance: Callable[[int], None] = lambda points: None
) -> Survey:
    """Read the files once, a chunk at a time."""
    survey = Survey()
    for path in paths:
        with LasReader(path, units) as reader:
            survey.varied = {n: c for n, c in survey.varied.items() if FIELDS[n].dimensions[0] in reader.fields}
            patches, before = np.empty(0, np.int64), survey.points
            seen: dict[str, set[int]] = {name: set() for name in survey.varied}
            anchor = None
            for chunk in reader.chunks():
                advance(len(chunk))
                if not (usable := is_usable(chunk)).any():
                    continue
                survey.codes += np.bincount(np.asarray(chunk.classification)[usable], minlength=256)
                xy = np.stack([chunk.X[usable], chunk.Y[usable]], 1).astype(np.int64)
                anchor = xy.min(0) if anchor is None else anchor
                cells = np.floor((xy - anchor) * reader.step[:2] / PATCH).clip(-(2**30), 2**30)
                patches = np.union1d(patches, pack(cells.astype(np.int64)))
                for name, values in seen.items():
                    column = np.asarray(chunk[FIELDS[name].dimensions[-1]])[usable]
                    values.update((int(column.min()), int(column.max())))
        survey.areas.append(len(patches) * PATCH**2)
        for name, values in seen.items():
            survey.varied[name] += (survey.points - before) * (len(values) > 1)
    return survey
