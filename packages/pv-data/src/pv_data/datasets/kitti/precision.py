"""KITTI's average precision, computed for all frames and score thresholds at once."""

from bisect import bisect_left
from itertools import product

import numpy as np

from pv_data.datasets.kitti.objects import CLASSES, MIN_OVERLAP, TYPES, pixel_heights
from pv_data.datasets.kitti.overlap import box_ious, rectangle_overlaps

METRICS = ("2d", "bev", "3d")
DIFFICULTIES = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}  # height, occlusion, truncation
_NEIGHBOURS = {"Car": "Van", "Pedestrian": "Person_sitting"}
_SLOTS = 41
_PIECE = 2**16  # pairs measured at once


def average_precision(truths: np.ndarray, results: np.ndarray) -> dict[int, np.ndarray]:
    """AP in per cent with 11 and with 40 points, each by (METRICS, CLASSES, DIFFICULTIES).

    Both tables are of OBJECT. They are paired by frame, and within a frame their order breaks ties. Where no truth
    counts, AP is NaN. A truth of exactly the minimum height is ignored, as in the evaluator of PVCNN's authors.
    """
    truths = truths[np.argsort(truths["frame"], kind="stable")]
    truth, result, overlaps = _overlapping_pairs(truths, results)
    precision = np.full((len(METRICS), len(CLASSES), len(DIFFICULTIES), _SLOTS), np.nan)
    for (code, name), (level, (height, occlusion, truncation)) in product(
        enumerate(CLASSES), enumerate(DIFFICULTIES.values())
    ):
        valid = (truths["type"] == code) & (pixel_heights(truths) > height)
        valid &= (truths["occlusion"] <= occlusion) & (truths["truncation"] <= truncation)
        if not valid.any():
            continue
        small = pixel_heights(results) < height
        counted = (results["type"] == code) & ~small
        kind = truths["type"][truth]
        related = np.isin(kind, [code, TYPES.index(_NEIGHBOURS.get(name, name))]) & (counted | small)[result]
        excused = result[(kind == TYPES.index("DontCare")) & (overlaps[-1] > MIN_OVERLAP[code])]
        for index, metric in enumerate(METRICS):
            liable = counted.copy()
            if metric == "2d":
                liable[excused] = False
            match = related & (overlaps[index] > MIN_OVERLAP[code])
            pairs = truths["frame"][truth[match]], truth[match], result[match], overlaps[index, match]
            precision[index, code, level] = _curve(*pairs, results["score"], valid, counted, liable)
    return {11: 100 * precision[..., ::4].mean(-1), 40: 100 * precision[..., 1:].mean(-1)}


def _overlapping_pairs(truths: np.ndarray, results: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs in one frame that might match, by truth and then result; and (4, P) their IoUs and the result's cover."""
    order = np.argsort(results["frame"], kind="stable")
    first, last = (np.searchsorted(results["frame"][order], truths["frame"], side) for side in ("left", "right"))
    ends = np.cumsum(last - first)
    total = int((last - first).sum())
    pieces = []
    for start in range(0, total or 1, _PIECE):
        pair = np.arange(start, min(start + _PIECE, total))
        truth = np.searchsorted(ends, pair, "right")
        result = order[pair - ends[truth] + last[truth]]
        iou, cover = rectangle_overlaps(truths["rectangle"][truth], results["rectangle"][result])
        overlaps = np.stack([iou, *box_ious(truths["box"][truth], results["box"][result]), cover])
        keep = (overlaps > min(MIN_OVERLAP)).any(0)
        pieces.append((truth[keep], result[keep], overlaps[:, keep]))
    truth, result, overlaps = (np.concatenate(parts, -1) for parts in zip(*pieces, strict=True))
    return truth, result, overlaps


def _curve(
    frame: np.ndarray,
    truth: np.ndarray,
    result: np.ndarray,
    iou: np.ndarray,
    scores: np.ndarray,
    valid: np.ndarray,
    counted: np.ndarray,
    liable: np.ndarray,
) -> np.ndarray:
    """Interpolated precision in each slot, from the pairs that match.

    A pair is a true positive if its truth is `valid` and its result `counted`. A result left over is a false positive
    if it is `liable`.
    """
    score, good = scores[result], valid[truth] & counted[result]
    taken = _assign(frame, truth, result, -score, np.ones((len(truth), 1), bool))[:, 0]
    thresholds = _thresholds(np.sort(score[taken & good])[::-1], int(valid.sum()))

    taken = _assign(frame, truth, result, np.where(counted[result], -iou, 0), score[:, None] >= thresholds)
    right = taken[good].sum(0)
    wrong = liable.sum() - np.searchsorted(np.sort(scores[liable]), thresholds) - taken[liable[result]].sum(0)
    precision = np.zeros(_SLOTS)
    precision[: len(thresholds)] = right / (right + wrong).clip(1)
    return np.maximum.accumulate(precision[::-1])[::-1]


def _assign(
    frame: np.ndarray, truth: np.ndarray, result: np.ndarray, cost: np.ndarray, allowed: np.ndarray
) -> np.ndarray:
    """(P, T) bool: the pairs taken in each of T trials, if truths in turn take their cheapest free, allowed result.

    Frames share no result, so the first truths of all frames choose together, then the second, and so on.
    """
    rank = np.unique(truth, return_inverse=True)[1]
    turn = rank - rank[np.searchsorted(frame, frame)]
    order = np.lexsort((cost, truth, turn))
    free = np.ones((result.max(initial=-1) + 1, allowed.shape[1]), bool)
    taken = np.zeros_like(allowed)
    for pairs in np.split(order, np.flatnonzero(np.diff(turn[order])) + 1):
        offered = allowed[pairs] & free[result[pairs]]
        before = np.cumsum(offered, 0, np.int32) - offered
        taken[pairs] = chosen = offered & (before == before[np.searchsorted(truth[pairs], truth[pairs])])
        row, trial = np.nonzero(chosen)
        free[result[pairs[row]], trial] = False
    return taken


def _thresholds(scores: np.ndarray, truths: int) -> np.ndarray:
    """Of the true positives' falling scores, those whose recall is nearest to 0, 1/40, 2/40 and so on, each once."""
    chosen: list[int] = []
    index, target = 0, 0.0

    def nearer_than_next(i: int) -> bool:
        return (i + 2) / truths - target >= target - (i + 1) / truths

    while index < len(scores):
        chosen.append(bisect_left(range(len(scores) - 1), True, index, key=nearer_than_next))
        index, target = chosen[-1] + 1, target + 1 / (_SLOTS - 1)
    return scores[chosen]
