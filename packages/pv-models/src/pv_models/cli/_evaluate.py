"""pv3d evaluate."""

from pathlib import Path

import numpy as np

import pv_data
from pv_data import LasReader, PointDataError
from pv_data.scan import count_points
from pv_models.cli._predict import label_file, load_labeller
from pv_models.cli.screen import Report, Screen
from pv_models.devices import Placement
from pv_models.metrics import count_pairs, score


def run(
    model_path: Path, data: list[Path], texts: list[str] | None, units: str | None, placement: Placement, screen: Screen
) -> Report:
    files = pv_data.find_scans(data)
    model, task = load_labeller(model_path)
    classes = pv_data.parse_classes(texts or ()) or task.classes
    for label in classes:
        if not any(own.codes[0] in label.codes for own in task.classes):
            screen.say(f"The model writes no code of {label}, so that class scores 0.")
    moves, points = np.zeros((256, 256), np.int64), count_points(files, task.preparation, units)
    with screen.bar("Labelling", points) as advance:
        for path in files:
            with LasReader(path, units) as file:
                scan, codes = label_file(model, task, file, placement, screen, advance)
            # Withheld points keep their true code, and must not count as right answers.
            moves += count_pairs(scan.codes[scan.usable], codes[scan.usable])
    if not moves[pv_data.class_table(classes) >= 0].any():
        cause = f"no labels to score: no point is in any of {'; '.join(map(str, classes))}"
        raise PointDataError(Path(" ".join(map(str, data))), cause)
    scores = score(moves, classes)
    screen.scores(scores)
    screen.say(f"Accuracy {scores['accuracy']:.1f} %, on {scores['points']:,} of {points:,} points.")
    screen.say(f"Device: {placement}")
    return scores | placement.describe()
