from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pv_data.datasets.kitti import precision
from pv_data.datasets.kitti.objects import OBJECT, TYPES
from pv_data.datasets.kitti.overlap import box_ious, rectangle_overlaps
from pv_data.datasets.kitti.precision import average_precision


def thing(x, score=1, kind="Car", frame=0, height=50, truncation=0, occlusion=0):
    """10 long in the image and on the ground: two that are d apart have IoU (10 - d) / (10 + d) in every metric."""
    return frame, TYPES.index(kind), truncation, occlusion, (x, 0, x + 10, height), (x, 0, 9, 10, 2, 2, 0), score


def ap(truths, results):
    return average_precision(np.array(truths, OBJECT), np.array(results, OBJECT))


def first_slot(truths, results, code=0):
    """(metric, difficulty): the best precision. With up to 4 truths, it is all that AP11 sees."""
    return ap(truths, results)[11][:, code] * 11 / 100


@pytest.mark.parametrize(
    ("count", "ap11", "ap40"), [(1, 1 / 11, 0), (5, 2 / 11, 0.1), (40, 10 / 11, 0.975), (41, 1, 1)]
)
def test_a_perfect_detector_fills_one_slot_for_each_truth(count, ap11, ap40):
    cars = [thing(0, score=frame, frame=frame) for frame in range(count)]
    scores = ap(cars, cars[::-1])
    assert_allclose(scores[11][:, 0], 100 * ap11)
    assert_allclose(scores[40][:, 0], 100 * ap40)
    assert np.isnan(scores[11][:, 1:]).all()


def test_precision_is_interpolated():
    # Right, wrong, wrong, right, right: 1, 2/4 and 3/5, of which the second rises to 3/5.
    results = [thing(0, 0.9), thing(100, 0.8), thing(1, 0.7), thing(20, 0.6), thing(40, 0.5)]
    assert_allclose(ap([thing(0), thing(20), thing(40), thing(60)], results)[40][:, 0], 100 * 1.2 / 40)


def test_results_meet_only_the_truths_of_their_frame():
    assert_allclose(first_slot([thing(0, frame=7), thing(20, frame=3)], [thing(0, frame=3), thing(20, frame=5)]), 0)
    assert_allclose(first_slot([thing(0)], []), 0)
    assert np.isnan(first_slot([], [thing(0)])).all()


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (thing(20, kind="Van"), 1),
        (thing(20, kind="Truck"), 0.5),
        (thing(20, kind="Person_sitting"), 0.5),
        (thing(20, occlusion=3), 1),
        (thing(20, kind="DontCare"), [[1] * 3, [0.5] * 3, [0.5] * 3]),
    ],
)
def test_a_detection_of_an_ignored_truth_is_not_wrong(other, expected):
    assert_allclose(first_slot([thing(0), other], [thing(0, 0.5), thing(20, 0.9)]), expected)


@pytest.mark.parametrize(
    ("limits", "counts"),
    [
        ({"height": 40}, [0, 1, 1]),
        ({"height": 25}, [0, 0, 0]),
        ({"truncation": 0.15}, [1, 1, 1]),
        ({"truncation": 0.31}, [0, 0, 1]),
        ({"occlusion": 1}, [0, 1, 1]),
        ({"occlusion": 2}, [0, 0, 1]),
    ],
)
def test_difficulties(limits, counts):
    assert np.isfinite(first_slot([thing(0, **limits)], [])[0]).tolist() == counts


def test_a_small_detection_is_ignored_whatever_its_class():
    assert_allclose(first_slot([thing(0)], [thing(0, 0.5), thing(20, 0.9, height=39)])[2], [1, 0.5, 0.5])
    # On easy it takes the truth away, so no threshold is left.
    assert_allclose(first_slot([thing(0)], [thing(0, 0.5), thing(0, 0.9, "Cyclist", height=39)])[2], [0, 1, 1])


def test_tied_scores_pass_a_threshold_together():
    assert_allclose(first_slot([thing(0)], [thing(0), thing(0), thing(20)]), 1 / 3)


def test_a_match_needs_more_than_the_overlap_of_its_class():
    truths = [thing(0, kind="Pedestrian", height=100)]
    assert_allclose(first_slot(truths, [thing(0, kind="Pedestrian", height=50)], 1)[:, 0], [0, 1, 1])
    assert_allclose(first_slot([thing(0)], [thing(2)]), 0)


def plain_match(frame, name, level, metric, threshold):
    """The scores of one frame's true positives, its false positives and its valid truths."""
    truths, results, overlaps = frame
    least, height = 0.7 if name == "Car" else 0.5, (40, 25, 25)[level]
    small = [bottom - top < height for _, top, _, bottom in results["rectangle"]]
    free = [j for j, result in enumerate(results) if small[j] or TYPES[result["type"]] == name]
    free = [j for j in free if threshold is None or results["score"][j] >= threshold]
    right, valid = [], 0
    for i, truth in enumerate(truths):
        kind = TYPES[truth["type"]]
        if kind != name and (name, kind) not in [("Car", "Van"), ("Pedestrian", "Person_sitting")]:
            continue
        counts = kind == name and truth["rectangle"][3] - truth["rectangle"][1] > height
        counts = counts and truth["occlusion"] <= level and truth["truncation"] <= (0.15, 0.3, 0.5)[level]
        valid += counts
        if matches := [j for j in free if overlaps[metric, i, j] > least]:
            if threshold is None:
                best = max(matches, key=results["score"].__getitem__)
            else:
                best = max(
                    (j for j in matches if not small[j]), key=overlaps[metric, i].__getitem__, default=matches[0]
                )
            free.remove(best)
            right += [results["score"][best]] if counts and not small[best] else []
    covers = overlaps[3, truths["type"] == TYPES.index("DontCare")]
    return right, sum(not small[j] and not (metric == 0 and (covers[:, j] > least).any()) for j in free), valid


def plain_slots(frames, *case):
    first = [plain_match(frame, *case, None) for frame in frames]
    scores, valid = sorted((s for right, _, _ in first for s in right), reverse=True), sum(n for _, _, n in first)
    slots, target = [], 0
    for i, score in enumerate(scores):
        if i == len(scores) - 1 or not (i + 2) / valid - target < target - (i + 1) / valid:
            second = [plain_match(frame, *case, score) for frame in frames]
            right, wrong = sum(len(each[0]) for each in second), sum(each[1] for each in second)
            slots.append(right and right / (right + wrong))
            target += 1 / 40
    return [max(slots[i:], default=0) if valid else np.nan for i in range(41)]


def crowd(rng, count, frames, kinds):
    """So close, and with so few values, that overlaps and scores compete and tie."""
    things = [
        thing(rng.integers(30), rng.integers(60), rng.choice(kinds), rng.integers(frames), rng.choice([24, 39, 45, 50]))
        for _ in range(count)
    ]
    table = np.array(things, OBJECT)
    table["box"][:, 1] = rng.choice([0, 0, 0.3], count)
    table["occlusion"], table["truncation"] = rng.choice([0, 0, 0, 1, 2, 3], count), rng.choice([0, 0, 0, 0.4], count)
    return table


@settings(max_examples=6)
@given(st.integers(0, 2**32), st.sampled_from([10, 60, 240]))
def test_it_equals_plain_loops(seed, count):
    rng = np.random.default_rng(seed)
    truths = crowd(rng, count, 6, ["Car"] * 8 + ["Pedestrian"] * 2 + list(TYPES))
    results = crowd(rng, count, 7, ["Car", "Car", "Car", "Pedestrian", "Cyclist"])
    frames = []
    for frame in range(7):
        here, found = truths[truths["frame"] == frame], results[results["frame"] == frame]
        a, b = np.repeat(here, len(found)), np.tile(found, len(here))
        iou, cover = rectangle_overlaps(a["rectangle"], b["rectangle"])
        frames.append(
            (here, found, np.reshape([iou, *box_ious(a["box"], b["box"]), cover], (4, len(here), len(found))))
        )
    cases = product(range(3), TYPES[:3], range(3))
    slots = np.reshape([plain_slots(frames, name, level, metric) for metric, name, level in cases], (3, 3, 3, 41))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(precision, "_PIECE", 500)
        scores = average_precision(truths, results)
    assert_allclose(scores[11], 100 * slots[..., ::4].mean(-1))
    assert_allclose(scores[40], 100 * slots[..., 1:].mean(-1))
