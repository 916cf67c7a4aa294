import numpy as np
import pytest

from pv_data import parse_classes
from pv_models.metrics import count_pairs, score


def test_scores_by_hand():
    true = np.array([2, 2, 2, 2, 3, 4, 5, 9], np.uint8)
    predicted = np.array([2, 2, 5, 1, 5, 5, 2, 2], np.uint8)
    scores = score(count_pairs(true, predicted), parse_classes(["ground=2", "plants=5,3,4", "roof=6"]))
    assert [c["iou"] for c in scores["classes"]] == [40, 50, None]
    assert [c["points"] for c in scores["classes"]] == [4, 3, 0]
    assert (scores["miou"], scores["points"]) == (45, 7)
    assert scores["accuracy"] == pytest.approx(400 / 7)
