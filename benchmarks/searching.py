"""Search on the LiDAR HD training tiles, compare the winners with hand-crafted networks, and rewrite docs/search.md."""

import argparse
import json
import os
import shutil
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch

from pv_models import load_model, optimize
from pv_models.cli import scans
from pv_models.cli.screen import Screen
from pv_models.labelling import batched, collate
from pv_models.registry import preset_of
from pv_nas import costs
from pv_nas.workloads.scans import ScanWorkload

from .command import THREE_CLASSES, pv3d
from .harness import alternate
from .inputs import data_folder
from .report.tables import fill, markdown

ROOT = Path(__file__).parents[1]
PAGE, RUNS = ROOT / "docs/search.md", ROOT / ".searches"
MINUTES, STEPS, SEEDS = 20, 4000, 3
LIMIT = 0.47  # of the hand-crafted network's latency: half, less the noise of measuring
STRATEGIES = "shsade", "random"
ROWS = {"hand-crafted": "Hand-crafted PIDS", "preset": "`pids.scan`", "shsade": "Searched", "random": "Random search"}


def hand_crafted():
    """PIDS's second-order network. Its cells, neighbours and narrow head are those of `pids.scan`."""
    config = asdict(preset_of("pids.semantickitti_second"))
    return {key: config[key] for key in ("stem", "stages", "decoder")}


def prepared():
    options = scans.Options(classes=[option.removeprefix("--class=") for option in THREE_CLASSES])
    return scans.prepare([data_folder() / "lidarhd/train"], options, Screen(True))


def limit_ms():
    """It is kept, so that a stopped search goes on."""
    if not (path := RUNS / "limit.json").exists():
        with prepared() as data:
            workload = ScanWorkload(data, scans.Options(), "pids", 1)
        fast = costs.as_deployed(workload.build(json.loads(json.dumps(hand_crafted()))), workload.example)
        latency = statistics.median(costs.latency_ms(fast, workload.example) for _ in range(9))
        path.write_text(f"{LIMIT * latency:.1f}")
    return path.read_text()


def search(strategy, limit):
    budget = "--minutes", MINUTES, "--steps", STEPS, "--max-latency", limit, "--strategy", strategy
    pv3d("search", data_folder() / "lidarhd/train", *THREE_CLASSES, "-o", RUNS / f"{strategy}-0", *budget)


def train(name, seed):
    """A search has trained its winner from seed 0 already."""
    models = {"hand-crafted": RUNS / "hand-crafted.json", "preset": "pids.scan"}
    if not ((out := RUNS / f"{name}-{seed}") / "report.json").exists():
        options = "--model", models.get(name, RUNS / f"{name}-0/architecture.json"), "--steps", STEPS, "--seed", seed
        pv3d("train", data_folder() / "lidarhd/train", *THREE_CLASSES, "-o", out, *options)


def latencies():
    """Seconds for a batch, side by side, over all validation blocks."""
    with prepared() as data:
        batches = [collate(group) for group in batched(data.blocks.validation())]

    def label(model):
        for batch in batches:
            model(*batch)

    with torch.inference_mode():
        runs = {name: partial(label, optimize(load_model(RUNS / f"{name}-0"))) for name in ROWS}
        return {name: seconds / len(batches) for name, seconds in alternate(runs, seconds=15).items()}


def table():
    seconds, lines = latencies(), []
    for name, title in ROWS.items():
        runs = [RUNS / f"{name}-{seed}" for seed in range(SEEDS)]
        reports = [json.loads((run / "report.json").read_bytes()) for run in runs]
        tests = [pv3d("evaluate", run, data_folder() / "lidarhd/test", threads=2) for run in runs]
        scores = [report["validation"]["miou"] for report in reports], [test["miou"] for test in tests]
        lines.append(
            [
                title,
                f"{reports[0].get('trials', '-')}",
                f"{costs.parameters(load_model(runs[0])):,}",
                f"{1e3 * seconds[name]:.1f} ({seconds[name] / seconds['hand-crafted']:.2f})",
                *(f"{statistics.mean(own):.1f} ± {statistics.stdev(own):.1f}" for own in scores),
                *(f"{statistics.mean(test['classes'][row]['iou'] for test in tests):.1f}" for row in range(3)),
            ]
        )
    header = ["", "Trials", "Parameters", "Latency, ms", "Validation", "Test", "Ground", "Vegetation", "Building"]
    return markdown(header, lines)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.searching", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ROW", help=f"only train these, of {', '.join(ROWS)}")
    names = parser.parse_args().names
    if unknown := set(names) - set(ROWS):
        parser.error(f"there is no row {', '.join(unknown)}")
    torch.set_num_threads(1)
    RUNS.mkdir(exist_ok=True)
    (RUNS / "hand-crafted.json").write_text(json.dumps(hand_crafted()))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        if searched := [name for name in names or ROWS if name in STRATEGIES]:
            list(pool.map(partial(search, limit=limit_ms()), searched))
        list(pool.map(lambda job: train(*job), [(name, seed) for name in names or ROWS for seed in range(SEEDS)]))
    if not names:
        PAGE.write_text(fill(PAGE.read_text("utf-8"), {"searching": (text := table())}), "utf-8")
        (PAGE.parent / "search").mkdir(exist_ok=True)
        for chart in "convergence.png", "latency.png":
            shutil.copyfile(RUNS / "shsade-0" / chart, PAGE.parent / "search" / chart)
        print(text)


if __name__ == "__main__":
    main()
