"""Points as text, one in each line: .xyz, .txt, .csv and .pts."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pv_data.datasets.text import Line, pick_columns, read_lines
from pv_data.errors import PointDataError

_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|[-+]?inf", re.IGNORECASE)
_UNIT = re.compile(r"\s*(\(.*?\)|\[.*?\])")
_COMMENT = re.compile(r"//|#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error, such as #DIV/0!


def read_point_list(path: Path) -> np.ndarray:
    """(N, 3) float64: the columns that a header names x, y and z, or else the first three.

    Titles and comments are skipped. A number alone above the points, as in .pts, must be their count.
    """
    lines = read_lines(path)
    start = next((row for row, (_, text) in enumerate(lines) if _is_point(text)), None)
    if start is None:
        raise PointDataError(path, "has no points: no line holds x, y and z")
    above, points = lines[:start], [line for line in lines[start:] if not _COMMENT.match(line[1])]
    delimiter = _delimiter(points[0][1])
    if _has_decimal_commas(points, delimiter):
        points = [(number, text.replace(",", ".")) for number, text in points]
    columns = _columns(path, above, points[0][1])
    pos = pick_columns(path, points, columns, "x, y and z as finite numbers, such as -1.5", delimiter)
    if above and (count := above[-1][1].strip()).isdecimal() and count != str(len(pos)):
        raise PointDataError(path, f"line {above[-1][0]} announces {count[:20]} points, but {len(pos):,} follow")
    return pos


def _delimiter(text: str) -> str | None:
    """None is any white space, which may also pad the columns."""
    tabs = text.count("\t") > 1 and not re.search(r"\t\t|^\t[-\d]", text)
    return ";" if ";" in text else "\t" if tabs else "," if "," in text else None


def _has_decimal_commas(points: Sequence[Line], delimiter: str | None) -> bool:
    """Between tabs, 1,234 could also be a thousand, so some other number must show it."""
    if delimiter not in (";", "\t") or any("." in text for _, text in points):
        return False
    return delimiter == ";" or any(re.search(r"\b0,|,(?!\d{3}\b)", text) for _, text in points)


def _fields(text: str) -> list[str]:
    text, mark = text[:4096].rstrip(" \t,;"), _delimiter(text)
    return [field.strip() for field in next(csv.reader([text], delimiter=mark), [])] if mark else text.split()


def _is_point(text: str) -> bool:
    """Whether it is meant as one, even if it is faulty."""
    numbers = [bool(_NUMBER.fullmatch(field)) for field in re.split(r'[\s;,"]+', text[:4096].strip('\t"'))]
    header = text.startswith(",0,1,2")  # of a pandas frame without names
    return sum(numbers) >= 3 - numbers[0] and not (header or _COMMENT.match(text))


def _columns(path: Path, above: Sequence[Line], point: str) -> Sequence[int]:
    width = len(_fields(point))
    headers = [(number, _fields(_UNIT.sub("", text[:4096].lstrip("#/ ")).lower())) for number, text in above]
    for number, names in reversed(headers):
        names = [name.strip('"') for name in names]
        if {*"xyz"} <= {*names}:
            if len(names) < width or (len(names) > width and not _delimiter(point)):  # cells may be empty
                raise PointDataError(path, f"line {number} names {len(names)} columns, but the points have {width}")
            return [names.index(axis) for axis in "xyz"]
    if above and 3 < width == len(headers[-1][1]) and not _COMMENT.match(above[-1][1]):
        raise PointDataError(path, f"line {above[-1][0]} has {width} columns; name three of them x, y and z")
    return range(3)
