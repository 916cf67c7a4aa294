"""KITTI's text files: a record on each line, its fields separated by spaces."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pv_data.datasets.text import read_text
from pv_data.errors import PointDataError

Record = TypeVar("Record")


def read_records(path: Path, parse: Callable[[list[str]], Record]) -> list[Record]:
    """Parse the fields of each line that has any. A ValueError from `parse` is reported with the file and line."""
    records = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if fields := line.split():
            try:
                records.append(parse(fields))
            except ValueError as error:
                raise PointDataError(path, f"line {number}: {error}") from error
    return records


def expect(fields: list[str], counts: tuple[int, ...], meaning: str) -> None:
    if len(fields) not in counts:
        found = " ".join(fields)
        raise ValueError(f"expected {meaning}, separated by spaces; found {len(fields)} in {found[:60]!r}")


def numbers(fields: list[str]) -> list[float]:
    values = [float(field) for field in fields]
    if not all(map(math.isfinite, values)):
        raise ValueError("a number is not finite")
    return values


def frame_id(field: str) -> int:
    if not field.isdecimal() or len(field) > 18:
        raise ValueError(f"expected a frame id such as 000042; found {field[:60]!r}")
    return int(field)
