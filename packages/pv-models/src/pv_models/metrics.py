"""Scores of predicted classes against true ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pv_data import LabelClass


def count_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(256, 256): how often each pair of codes occurs, counted in pieces to bound memory."""
    size = 256
    counts = np.zeros(size * size, np.int64)
    for start in range(0, len(first), piece := 2**22):
        pairs = first[start : start + piece].astype(np.int64) * size + second[start : start + piece]
        counts += np.bincount(pairs, minlength=size * size)
    return counts.reshape(size, size)


def score(moves: np.ndarray, classes: Sequence[LabelClass]) -> dict[str, Any]:
    """Scores in per cent, from moves (256, 256): points by true code and predicted code.

    Points whose true code is in no class are not scored; a predicted code in no class is a miss.
    A class with no true or predicted point has no IoU, and is left out of the mean.
    """
    scored = moves[[code for label in classes for code in label.codes]]
    rows, right = [], 0
    for label in classes:
        codes = list(label.codes)
        true, predicted, both = moves[codes].sum(), scored[:, codes].sum(), moves[np.ix_(codes, codes)].sum()
        iou = float(100 * both / (true + predicted - both)) if true + predicted else None
        rows.append({"name": label.name, "codes": codes, "points": int(true), "iou": iou})
        right += both
    ious = [row["iou"] for row in rows if isinstance(row["iou"], float)]
    points = int(scored.sum())
    return {
        "miou": sum(ious) / len(ious),
        "accuracy": float(100 * right / points),
        "points": points,
        "classes": rows,
    }


def confusion_of(true: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """(classes, classes + 1): counts by true and predicted class. A true -1 is left out; a predicted one is last."""
    pairs = (true * (classes + 1) + predicted % (classes + 1))[true >= 0]
    return np.bincount(pairs, minlength=classes * (classes + 1)).reshape(classes, -1)


def score_classes(confusion: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """Scores in per cent, from points by true and predicted class. A last column may count those given no class.

    A class with no true point has no scores, so the classes of a mean do not depend on the model. A point that is
    given such a class is still a miss for its own.
    """
    true, predicted, right = (counts.tolist() for counts in (confusion.sum(1), confusion.sum(0), confusion.diagonal()))
    classes: list[dict[str, Any]] = [
        {"name": name, "points": t, "predicted": p}
        | {"iou": 100 * r / (t + p - r) if t else None, "accuracy": 100 * r / t if t else None}
        for name, t, p, r in zip(names, true, predicted[: len(names)], right, strict=True)
    ]
    present = [row for row in classes if row["points"]]
    return {
        "miou": sum(row["iou"] for row in present) / len(present),
        "accuracy": 100 * sum(right) / sum(true),
        "class_accuracy": sum(row["accuracy"] for row in present) / len(present),
        "points": sum(true),
        "classes": classes,
    }
