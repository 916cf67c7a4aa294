"""Label files, and result files, which add a score. Both give a box's height first, and the middle of its bottom."""

import math
from pathlib import Path

import numpy as np

from pv_data.datasets.kitti.objects import OBJECT, TYPES, check_rectangle
from pv_data.datasets.kitti.records import expect, numbers, read_records

_CODES = {name.lower(): code for code, name in enumerate(TYPES)}


def read_labels(path: Path, frame: int, *, scored: bool = False) -> np.ndarray:
    """The objects of a file in its order, with score 1 unless `scored`. Types match in any letter case."""

    def parse(fields: list[str]) -> tuple:
        expect(fields, (15 + scored,), "a type, 14 numbers and a score" if scored else "a type and 14 numbers")
        if (code := _CODES.get(fields[0].lower())) is None:
            raise ValueError(f"unknown type {fields[0][:60]!r}; KITTI has {', '.join(TYPES)}")
        values = numbers(fields[1:])
        height, width, length, x, y, z, heading = values[7:14]
        box = x, y - height / 2, z, length, width, height, heading
        return frame, code, *values[:2], check_rectangle(values[3:7]), box, values[14] if scored else 1

    return np.array(read_records(path, parse), OBJECT)


def format_results(objects: np.ndarray) -> str:
    """The text of a result file. Scores keep every digit, as rounding would tie them."""
    lines = []
    for code, rectangle, box, score in objects[["type", "rectangle", "box", "score"]].tolist():
        x, y, z, length, width, height, heading = box
        values = *rectangle, height, width, length, x, y + height / 2, z, math.remainder(heading, math.tau)
        lines.append(f"{TYPES[code]} -1 -1 -10 {' '.join(f'{value:f}' for value in values)} {score}\n")
    return "".join(lines)
