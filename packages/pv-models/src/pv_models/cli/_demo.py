"""pv3d demo."""

import time
from itertools import count
from pathlib import Path

import numpy as np

import pv_data
from pv_data.files import check_new_folder
from pv_models.cli import _predict, scans
from pv_models.cli.screen import Report, Screen
from pv_models.devices import Placement
from pv_models.metrics import count_pairs, score

CLASSES = ["ground=2", "vegetation=5", "building=6"]


def run(out: Path | None, steps: int, placement: Placement, screen: Screen) -> Report:
    started = time.monotonic()
    names = (Path("pv3d-demo" if n == 1 else f"pv3d-demo-{n}") for n in count(1))
    out = out or next(name for name in names if not name.exists())
    check_new_folder(out)
    survey, truth, unseen, labelled = (out / n for n in ("survey", "truth.laz", "unseen.laz", "labelled.laz"))

    screen.say(f"Generating a survey in {survey}")
    for seed in range(4):
        pv_data.generate_tile(survey / f"tile_{seed}.laz", seed=seed)
    pv_data.generate_tile(truth, seed=100, size=200)
    true_codes = _codes(truth)
    pv_data.write_classes(truth, unseen, np.zeros_like(true_codes))

    screen.say(f"\n$ pv3d train {survey} -o {out / 'run'} --steps {steps} --class {' --class '.join(CLASSES)}")
    scans.run([survey], out / "run", scans.Options(steps=steps, classes=CLASSES), placement, screen, started)
    screen.say(f"\n$ pv3d predict {out / 'run'} {unseen} -o {labelled}")
    prediction = _predict.run(out / "run", [unseen], labelled, None, placement, screen)

    scores = score(count_pairs(true_codes, _codes(labelled)), pv_data.parse_classes(CLASSES))
    screen.say("\nScores on the unseen tile:")
    screen.scores(scores)
    screen.say(f"The labelled tile is {labelled.absolute()}")
    return {
        **scores,
        "points_per_second": prediction["points"] / prediction["seconds"],
        "output": str(labelled),
        **placement.describe(),
    }


def _codes(path: Path) -> np.ndarray:
    with pv_data.LasReader(path) as file:
        return np.concatenate([chunk.classification for chunk in file.chunks()])
