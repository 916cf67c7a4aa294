"""Train each `scan` preset for ten minutes on the LiDAR HD training tiles, and rewrite the table of docs/scans.md."""

import argparse
import json
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from pv_models import list_models, load_model

from .command import THREE_CLASSES, pv3d
from .inputs import data_folder
from .report.tables import fill, markdown

ROOT = Path(__file__).parents[1]
PAGE, RUNS = ROOT / "docs/scans.md", ROOT / ".scans"
PRESETS = [name for name in list_models() if name.endswith(".scan")]
MINUTES, THREADS, ROUNDS, LEAST_SPEED = 10, 2, 3, 400_000


def train(name):
    """On one thread. A finished run is kept."""
    if not (RUNS / name / "report.json").exists():
        command = "train", data_folder() / "lidarhd/train", "--model", name, *THREE_CLASSES
        with TemporaryDirectory() as folder:  # so that compiling the kernels takes none of the budget
            pv3d(*command, "-o", Path(folder, "run"), "--steps", 1)
        pv3d(*command, "-o", RUNS / name, "--minutes", MINUTES)


def points_per_second(name):
    """From LAZ to LAZ, on the training tiles."""
    with TemporaryDirectory() as folder:
        report = pv3d("predict", RUNS / name, data_folder() / "lidarhd/train", "-o", folder, threads=THREADS)
    return report["points"] / report["seconds"]


def measure():
    reports = {name: json.loads((RUNS / name / "report.json").read_text("utf-8")) for name in PRESETS}
    tests = {name: pv3d("evaluate", RUNS / name, data_folder() / "lidarhd/test", threads=THREADS) for name in PRESETS}
    rounds = [{name: points_per_second(name) for name in PRESETS} for _ in range(ROUNDS)]
    speeds = {name: statistics.median(each[name] for each in rounds) for name in PRESETS}
    validation = {name: report["validation"]["miou"] for name, report in reports.items()}
    best = max((name for name in PRESETS if speeds[name] >= LEAST_SPEED), key=validation.get, default=None)
    lines = [
        [
            f"**`{name}`**" if name == best else f"`{name}`",
            f"{sum(weight.numel() for weight in load_model(RUNS / name).parameters()):,}",
            f"{reports[name]['steps']:,}",
            f"{round(speeds[name], -3):,.0f}",
            *(f"{score:.1f}" for score in (validation[name], tests[name]["miou"])),
            *(f"{row['iou']:.1f}" for row in tests[name]["classes"]),
        ]
        for name in PRESETS
    ]
    header = ["`--model`", "Parameters", "Steps", "Points/s", "Validation", "Test", "Ground", "Vegetation", "Building"]
    return markdown(header, lines)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.scans", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help="only train these, and measure nothing")
    names = parser.parse_args().names
    if unknown := set(names) - set(PRESETS):
        parser.error(f"there is no preset {', '.join(unknown)}; there are {', '.join(PRESETS)}")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(train, names or PRESETS))
    if not names:
        PAGE.write_text(fill(PAGE.read_text("utf-8"), {"scans": (table := measure())}), "utf-8")
        print(table)


if __name__ == "__main__":
    main()
