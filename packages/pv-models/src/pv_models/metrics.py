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
