"""Scores in per cent, as plain values for JSON. One that nothing counts towards is None."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from pv_data.datasets.kitti.objects import CLASSES, MIN_OVERLAP
from pv_data.datasets.kitti.overlap import box_ious
from pv_data.datasets.kitti.precision import DIFFICULTIES, METRICS, average_precision


def score_runs(truths: np.ndarray, runs: Sequence[np.ndarray]) -> dict[str, Any]:
    """The mean and standard deviation of AP over runs, such as ["ap11"]["3d"]["Car"]["moderate"] and ["ap11_std"]."""
    each, scores = [average_precision(truths, results) for results in runs], {}
    for points in each[0]:
        values = np.array([run[points] for run in each])
        for suffix, summary in ("", values.mean(0)), ("_std", values.std(0)):
            scores[f"ap{points}{suffix}"] = _named(summary, METRICS, CLASSES, list(DIFFICULTIES))
    return scores


def score_fits(truths: np.ndarray, results: np.ndarray, mask_accuracy: np.ndarray) -> dict[str, Any]:
    """How well each result fits the truth in its row, over all objects and by class.

    "box_accuracy" is the share whose 3D IoU reaches the overlap of their class.
    """
    bev, iou = box_ious(truths["box"], results["box"])
    hit = iou >= np.take(MIN_OVERLAP, truths["type"])
    scores = {"iou_3d": iou, "iou_bev": bev, "box_accuracy": hit, "mask_accuracy": mask_accuracy}
    groups = {name: truths["type"] == code for code, name in enumerate(CLASSES)} | {"all": np.ones(len(truths), bool)}
    fits = {
        group: {"objects": int(rows.sum())}
        | {name: 100 * float(values[rows].mean()) if rows.any() else None for name, values in scores.items()}
        for group, rows in groups.items()
    }
    return {"fit": fits}


def tabulate(scores: dict[str, Any]) -> tuple[list[str], list[list[object]]]:
    """The header and rows of a table of both kinds of score, with a column for each class."""
    rows = [
        [f"{metric.upper()} AP{points} {level}", *(scores[f"ap{points}"][metric][c][level] for c in CLASSES), None]
        for metric, points, level in product(reversed(METRICS), (11, 40), DIFFICULTIES)
    ]
    for title, name in ("3D IoU", "iou_3d"), ("box accuracy", "box_accuracy"), ("mask accuracy", "mask_accuracy"):
        rows.append([title, *(fit[name] for fit in scores["fit"].values())])
    return ["%", *scores["fit"]], rows


def _named(values: np.ndarray, *axes: Sequence[str]) -> Any:
    if axes:
        return {name: _named(part, *axes[1:]) for name, part in zip(axes[0], values, strict=True)}
    return None if np.isnan(values) else float(values)
