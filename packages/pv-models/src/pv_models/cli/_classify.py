"""pv3d predict, with a classifier."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pv_data import PointDataError, new_file
from pv_data.datasets.shapes import SUFFIXES, read_shape, shapes_in
from pv_data.datasets.text import visible
from pv_data.files import find_files
from pv_models.cli.screen import Report, Screen
from pv_models.datasets.clouds import Evaluation
from pv_models.datasets.shapes import classify
from pv_models.origin import Origin

DEPTH = 2  # of subfolders that are searched, as in CLASS/test/


def run(evaluation: Evaluation, origin: Origin, votes: int, inputs: list[Path], out: Path, screen: Screen) -> Report:
    """Write a row for each shape. A bad one is reported under "failed", and the others are still done."""
    if out.suffix.lower() != ".csv":
        raise PointDataError(out, "must be a new .csv file, as this model classifies shapes")
    paths, read, failed = find_files(inputs, _below, f"no shapes in this folder ({', '.join(SUFFIXES)})"), [], []

    def shapes() -> Iterator[np.ndarray]:
        for path in paths:
            try:
                pos = read_shape(path)
            except PointDataError as error:
                if len(paths) == 1:
                    raise
                screen.error(error)
                failed.append({"input": str(path), "error": str(error)})
            else:
                read.append(str(path))
                yield pos
            advance(1)

    with new_file(out) as file, screen.bar("Classifying", len(paths)) as advance:
        best = [(c.argmax(), float(c.max())) for c in classify(evaluation, shapes(), origin.recipe, votes)]
        if not best:
            raise PointDataError(out, "is not written, as no shape could be read")
        rows = [(path, origin.names[label], round(sure, 4)) for path, (label, sure) in zip(read, best, strict=True)]
        writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        header = "file", "label", "confidence"
        writer.writerows([header, *((_as_text(path), _as_text(name), sure) for path, name, sure in rows)])
        file.write(text.getvalue().encode(errors="backslashreplace"))
    screen.table(["class", "shapes"], sorted(Counter(name for _, name, _ in rows).items()))
    screen.say(f"Classified {len(rows):,} of {len(paths):,} shapes on {evaluation.placement}: {out}")
    return {"output": str(out), "shapes": [dict(zip(header, row, strict=True)) for row in rows], "failed": failed}


def _below(folder: Path, depth: int = DEPTH) -> list[Path]:
    inner = visible(folder) if depth else []
    return shapes_in(folder) + [path for each in inner for path in _below(each, depth - 1)]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, even in quotes."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
