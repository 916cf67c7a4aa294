"""Train each network briefly on the real samples, and rewrite the tables of docs/shapenet.md and docs/kitti.md."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

import pandas as pd

from .inputs import data_folder, sample_cars, unpack
from .report.tables import fill, markdown

DOCS = Path(__file__).parents[1] / "docs"
KEPT, GOAL, FEW = DOCS / "learning.csv", 70, 4
SHARED = "--set learning_rate=0.01"
RUNS = {
    "pointnet.shapenet": "--width 0.25 --batch 8 --points 256 --steps 4000",
    "unet3d.shapenet": "--width 0.25 --resolution 0.25 --batch 2 --points 2048 --steps 400",
    "pointcnn.shapenet": "--width 0.125 --batch 2 --points 512 --steps 400",
    "pointnet2.shapenet": "--width 0.25 --batch 4 --points 1024 --steps 400",
    "pointnet2.shapenet_ssg": "--width 0.25 --batch 4 --points 1024 --steps 800",
    "spidercnn.shapenet": "--width 0.25 --batch 4 --points 1024 --steps 1000",
    "rsnet.shapenet": "--width 0.125 --batch 8 --points 512 --steps 700",
    "dgcnn.shapenet": "--width 0.25 --batch 8 --points 512 --steps 800",
    "pvcnn2.s3dis": "--width 0.25 --batch 4 --points 1024 --steps 500",
    "pvcnn.shapenet": "--width 0.25 --batch 8 --points 512 --steps 600",
    "frustum-pointnet2.kitti": "--width 0.25 --batch 23 --points 96 --steps 1200 --set object_points=32",
    "frustum-pvcnn.kitti": ("--width 0.25 --resolution 0.5 --batch 35 --points 128 --steps 900 --set object_points=64"),
    "frustum-pointnet.kitti": (
        "--width 0.25 --batch 35 --points 128 --steps 1500 --set object_points=64 --set schedule=cosine"
    ),
}
OVERFIT = {"unet3d.shapenet", "pointcnn.shapenet"}  # too slow on a CPU to learn more than a few cars
FRAMES = "000000\n000142\n"  # those of the sample that are in KITTI's usual training list


def pv3d(folder, *args):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PV3D_CACHE": str(folder / "cache")}
    command = [sys.executable, "-m", "pv_models", *map(str, args), "--device", "cpu", "--json"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def learn(name, folder):
    """A row of the table."""
    train = "-o", folder / "run", "--model", name, *f"{RUNS[name]} {SHARED}".split()
    if name.endswith(".kitti"):
        data, frames = unpack(data_folder(), "kitti_object", folder / "data"), folder / "train.txt"
        frames.write_text(FRAMES)
        report = pv3d(folder, "train", data, *train, "--train-list", frames, "--no-evaluate")
        fit = pv3d(folder, "evaluate", folder / "run", data, "--val-list", frames, "--runs", 1)["fit"]["all"]
        score, scored = fit["iou_3d"], f"its {fit['objects']} training objects"
    else:
        data = sample_cars(data_folder(), folder / "data")
        if name in OVERFIT:
            few = json.loads((data / "train_test_split/shuffled_train_file_list.json").read_text())[:FEW]
            for split, names in {"train": few[1:], "val": few[:1], "test": few}.items():
                (data / f"train_test_split/shuffled_{split}_file_list.json").write_text(json.dumps(names))
        report = pv3d(folder, "train", data, *train)
        score = report["instance_miou"]
        scored = f"its {FEW} training cars" if name in OVERFIT else f"{report['shapes']} test cars"
    return {"options": RUNS[name], "seconds": round(report["training_seconds"]), "scored": scored, "score": score}


def render(table):
    for page, title in ("shapenet", "Instance mIoU"), ("kitti", "Mean 3D IoU, %"):
        lines = [
            [f"`{name}`", f"`{row.options}`", row.scored, f"{row.seconds:.0f}", show(row.score)]
            for name, row in table.sort_index().iterrows()
            if name.endswith(".kitti") == (page == "kitti")
        ]
        text, path = (
            markdown(["`--model`", "Options", "Scored on", "Training, s", title], lines, 3),
            DOCS / f"{page}.md",
        )
        path.write_text(fill(path.read_text("utf-8"), {"learning": text}), "utf-8")


def show(score):
    return f"{score:.1f}" if score > GOAL else f"**{score:.1f}, misses {GOAL}**"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.learning", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"train only these, of {', '.join(RUNS)}")
    names = parser.parse_args().names or list(RUNS)
    if unknown := set(names) - set(RUNS):
        parser.error(f"there is no run of {', '.join(unknown)}")
    lock = Lock()

    def keep(name):
        with TemporaryDirectory() as folder:
            row = learn(name, Path(folder))
        with lock:
            rows = pd.read_csv(KEPT, index_col="model").to_dict("index") if KEPT.exists() else {}
            table = pd.DataFrame.from_dict(rows | {name: row}, "index").rename_axis("model")
            table.sort_index().to_csv(KEPT, float_format="%.2f")
            render(table)
        print(name, row, flush=True)
        return row["score"] > GOAL

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        if not all(list(pool.map(keep, names))):
            sys.exit(f"A score is not above {GOAL}.")


if __name__ == "__main__":
    main()
