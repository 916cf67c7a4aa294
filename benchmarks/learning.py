"""Train each network briefly on the real samples, and rewrite the table on each benchmark's page."""

import argparse
import json
import os
import shutil
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

import pandas as pd

from .command import pv3d
from .inputs import data_folder, sample_cars, task_of, unpack
from .report.tables import fill, markdown

DOCS = Path(__file__).parents[1] / "docs"
KEPT, FEW = DOCS / "learning.csv", 4
PAGES = {  # the score, and its goal
    "shapenet": ("Instance mIoU", 70),
    "kitti": ("Mean 3D IoU, %", 70),
    "modelnet": ("Accuracy, %", 95),
    "semantickitti": ("Accuracy, %", 90),
}
RATE = "learning_rate=0.01"
SETTINGS = {
    "shapenet": RATE,
    "kitti": RATE,
    "modelnet": "",
    "semantickitti": (
        f"{RATE} optimizer=adamw momentum=0.9 schedule=cosine smooth=true rotate=false mirror= scale=[1,1] "
        "stretch=[1,1] jitter=0"
    ),
}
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
    "pointnet.modelnet40": "--width 0.25 --points 128 --steps 250",
    "dgcnn.modelnet40": "--width 0.25 --points 256 --steps 200",
    "sonet.modelnet40": "--width 0.25 --points 256 --steps 400 --set rotate=false",
    "kpconv.modelnet40": "--width 0.25 --points 512 --steps 250",
    "pids.modelnet40": "--width 0.5 --points 512 --steps 300",
    "kpconv.semantickitti": "--width 0.125 --resolution 0.25 --batch 8 --steps 500",
    "pids.semantickitti": "--width 0.5 --resolution 0.25 --batch 8 --steps 350",
    "minkunet.semantickitti": "--width 0.25 --resolution 0.25 --steps 130",
    "spvcnn.semantickitti": "--width 0.25 --resolution 0.25 --steps 60",
    "salsanext.semantickitti": "--width 0.25 --resolution 0.5 --steps 150 --set balance=0 --set dropout=0",
}
OVERFIT = {"unet3d.shapenet", "pointcnn.shapenet"}  # too slow on a CPU to learn more than a few cars
FRAMES = "000000\n000142\n"  # those of the sample that are in KITTI's usual training list


def page_of(name):
    return {"s3dis": "shapenet", "modelnet40": "modelnet"}.get(task_of(name), task_of(name))


def learn(name, folder):
    """A row of the table."""
    page, run = page_of(name), partial(pv3d, PV3D_CACHE=str(folder / "cache"))
    train = "-o", folder / "run", "--model", name, *RUNS[name].split(), *(f"--set={s}" for s in SETTINGS[page].split())
    if page == "modelnet":
        with tarfile.open(data_folder() / "modelnet/modelnet10_voxel_points.tar.xz") as archive:
            archive.extractall(folder / "data", filter="data")
        report = run("train", folder / "data", *train)
        score, scored = report["accuracy"], f"{report['shapes']} test shapes"
    elif page == "semantickitti":
        data = unpack(data_folder(), page, folder / "data")
        for other in data.glob("dataset/sequences/0[1-9]"):
            shutil.rmtree(other)
        report = run("train", data, *train, "--no-evaluate")
        fit = run("evaluate", folder / "run", data, "--val-sequences", "00")
        score, scored = fit["accuracy"], "its training scan"
    elif page == "kitti":
        data, frames = unpack(data_folder(), "kitti_object", folder / "data"), folder / "train.txt"
        frames.write_text(FRAMES)
        report = run("train", data, *train, "--train-list", frames, "--no-evaluate")
        fit = run("evaluate", folder / "run", data, "--val-list", frames, "--runs", 1)["fit"]["all"]
        score, scored = fit["iou_3d"], f"its {fit['objects']} training objects"
    else:
        data = sample_cars(data_folder(), folder / "data")
        if name in OVERFIT:
            few = json.loads((data / "train_test_split/shuffled_train_file_list.json").read_text())[:FEW]
            for split, names in {"train": few[1:], "val": few[:1], "test": few}.items():
                (data / f"train_test_split/shuffled_{split}_file_list.json").write_text(json.dumps(names))
        report = run("train", data, *train)
        score = report["instance_miou"]
        scored = f"its {FEW} training cars" if name in OVERFIT else f"{report['shapes']} test cars"
    return {"options": RUNS[name], "seconds": round(report["training_seconds"]), "scored": scored, "score": score}


def render(table):
    for page, (title, goal) in PAGES.items():
        lines = [
            [f"`{name}`", f"`{row.options}`", row.scored, f"{row.seconds:.0f}", show(row.score, goal)]
            for name, row in table.sort_index().iterrows()
            if page_of(name) == page
        ]
        text, path = (
            markdown(["`--model`", "Options", "Scored on", "Training, s", title], lines, 3),
            DOCS / f"{page}.md",
        )
        path.write_text(fill(path.read_text("utf-8"), {"learning": text}), "utf-8")


def show(score, goal):
    return f"{score:.1f}" if score > goal else f"**{score:.1f}, misses {goal}**"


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
        return row["score"] > PAGES[page_of(name)][1]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        if not all(list(pool.map(keep, names))):
            sys.exit("A score is not above its goal.")


if __name__ == "__main__":
    main()
