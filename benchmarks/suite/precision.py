"""bfloat16 inference: its speed, and what it costs a trained model."""

import os
from contextlib import closing
from functools import partial

import torch

from pv_data import LasReader, Scan, find_scans
from pv_models import load_model, optimize
from pv_models.labelling import label_scan
from pv_models.metrics import count_pairs, score
from pv_ops.conv._tile import PAIRS

from ..command import THREE_CLASSES, pv3d
from ..contenders import PUBLISHED, WIDTHS, describe, sides
from ..harness import Figure, Group, Target, alternate, check_close, pick
from ..inputs import data_folder
from ..plain import flat

PRECISIONS = "float32", "bfloat16"


def check(answers):
    check_close("float32", answers["float32"], flat(answers["plain"]))
    check_close("bfloat16", answers["bfloat16"], flat(answers["plain"]), 0.1, share=0.99)


def trained_model():
    """The one that PV3D_MODEL names, else one trained briefly on the training split."""
    if path := os.environ.get("PV3D_MODEL"):
        return load_model(path)
    data = data_folder() / pick("lidarhd/train", "lidarhd/train/city_77055_627755.laz")
    pv3d("train", data, "-o", "run", "--model=pvcnn", f"--steps={pick(500, 5)}", *THREE_CLASSES, threads=2)
    return load_model("run")


class Bfloat16(Group):
    cases = {describe(name, WIDTHS[0]): (name, WIDTHS[0]) for name in PUBLISHED}
    figures = {
        "emulated": Figure("bfloat16 instructions", "no"),
        "bfloat16": Figure("bfloat16, ms"),
        "float32": Figure("float32, ms"),
        "plain": Figure("Plain, ms"),
        "of_plain": Figure("Against plain", "speed-up"),
    }

    @staticmethod
    def measure(name, width):
        (model, args), (plain, stacked) = sides(name, width).values()
        runs = {precision: partial(optimize(model, precision), *args) for precision in PRECISIONS}
        with torch.inference_mode():
            times = alternate(runs | {"plain": partial(plain, *stacked)}, check)
        return times | {"of_plain": times["bfloat16"] / times["plain"], "emulated": int(not PAIRS)}

    @staticmethod
    def targets(name, width):
        return {"of_plain": Target("bfloat16 against plain", 1 / 9)}


class Bfloat16Loss(Group):
    cases = {"trained model, LiDAR HD test tiles": ()}
    figures = {
        "float32": Figure("mIoU, float32", "score"),
        "bfloat16": Figure("mIoU, bfloat16", "score"),
        "loss": Figure("Loss", "points"),
    }

    @staticmethod
    def measure():
        model, pairs = trained_model(), dict.fromkeys(PRECISIONS, 0)
        for path in find_scans([data_folder() / "lidarhd/test"])[: pick(None, 1)]:
            with LasReader(path) as file, closing(Scan(file, model.task.preparation)) as scan:
                for precision in PRECISIONS:
                    codes = label_scan(optimize(model, precision), model.task, scan, lambda points: None)
                    pairs[precision] += count_pairs(scan.codes[scan.usable], codes[scan.usable])
        errors = {precision: 100 - score(pairs[precision], model.task.classes)["miou"] for precision in PRECISIONS}
        return errors | {"loss": errors["bfloat16"] - errors["float32"]}

    @staticmethod
    def targets():
        return {"loss": Target("mIoU lost to bfloat16", 0.2)}
