"""Text files of data sets: tables of numbers, and the folders that hold them."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pv_data.errors import PointDataError
from pv_data.files import naming

Line = tuple[int, str]  # its number in the file, and its text


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with plain line ends and no byte-order mark. Other bytes become U+FFFD."""
    with naming(path):
        return path.read_text("utf-8-sig", "replace")


def read_table(
    path: Path, columns: int, *, delimiter: str | None = None, mend: Callable[[str], str] | None = None
) -> np.ndarray:
    """(rows, columns) float64, all finite. Blank lines are skipped, and an empty file has no rows.

    Args:
        delimiter: between the numbers; by default any white space.
        mend: repairs a line. It is applied, to every line, only if the file cannot be read as it is.

    Raises:
        PointDataError: naming the first line that is wrong.
    """
    with naming(path), path.open(encoding="utf-8-sig", errors="replace") as file:
        if (table := _parse(file, columns, delimiter)) is not None:
            return table
    lines = read_text(path).split("\n")
    if mend and (table := _parse(lines := list(map(mend, lines)), columns, delimiter)) is not None:
        return table
    low = _first_wrong(lines, lambda some: _parse(some, columns, delimiter))
    wanted = f"{columns} finite numbers separated by {repr(delimiter) if delimiter else 'spaces'}"
    raise PointDataError(
        path, f"line {low + 1}: expected {wanted if columns > 1 else 'one finite number'}, not {lines[low][:80]!r}"
    )


def read_lines(path: Path) -> list[Line]:
    """The lines of a text file, stripped, without those that are blank or hold only separators."""
    if "\0" in (text := read_text(path)):
        raise PointDataError(path, "is not plain text; save it as UTF-8 or ASCII")
    return [(number, line.strip(" ")) for number, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;"')]


def pick_columns(
    path: Path, lines: Sequence[Line], columns: Sequence[int], wanted: str, delimiter: str | None = None
) -> np.ndarray:
    """(lines, columns) float64, all finite. Other columns may hold anything. `wanted` says what a line should be."""

    def parse(texts: Sequence[str]) -> np.ndarray | None:
        table = _parse(texts, len(columns), delimiter, usecols=columns, quotechar='"')
        return table if table is not None and len(table) == len(texts) else None  # an open quote swallows lines

    if (table := parse(texts := [text for _, text in lines])) is not None:
        return table
    number, text = lines[_first_wrong(texts, parse)]
    raise PointDataError(path, f"line {number}: expected {wanted}, not {text[:80]!r}")


def visible(folder: Path) -> list[Path]:
    """What a folder holds, sorted, without hidden files and what macOS adds to archives. Nothing if it is no folder."""
    with naming(folder):
        paths = folder.iterdir() if folder.is_dir() else ()
        return sorted(path for path in paths if not path.name.startswith((".", "__MACOSX")))


def _first_wrong(lines: Sequence[str], parse: Callable[[Sequence[str]], np.ndarray | None]) -> int:
    low, high = 0, len(lines)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if parse(lines[low:middle]) is None else (middle, high)
    return low


def _parse(lines: Iterable[str], columns: int, delimiter: str | None, **options: Any) -> np.ndarray | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # about an empty file
            table = np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2, **options)
    except ValueError:
        return None
    if not table.size:
        return np.empty((0, columns))
    return table if table.shape[1] == columns and np.isfinite(table).all() else None
