from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pv_models.datasets.clouds import Cloud, Evaluation
from pv_models.datasets.voting import Ballot, most_confident, vote


class Moody(torch.nn.Module):
    """Its logits for a point depend on the first point of its cloud. It notes the chances that it gave each."""

    config = SimpleNamespace(categories=0)

    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, pos, feat, batch, category):
        logits = (
            3 * (pos[:, :1] * torch.arange(1, 6) + pos[torch.searchsorted(batch, batch), :1]).add(torch.arange(5)).sin()
        )
        self.seen += zip(pos[:, 0].int().tolist(), logits.softmax(1).tolist(), strict=True)
        return logits


def ballot(first, size, draws, *classes):
    pos = np.arange(first, first + size, dtype=np.float32).repeat(3).reshape(-1, 3)
    return Ballot(f"from {first}", Cloud(pos, pos[:, :0]), draws, *classes)


def test_a_point_takes_its_most_confident_occurrence_among_the_allowed_classes():
    [(labels, confidence)] = vote(Evaluation(model := Moody(), 4, batch=3), [ballot(0, 7, 6, slice(1, 4))])
    assert np.bincount([point for point, _ in model.seen]).tolist() == [4, 4, 4, 3, 3, 3, 3]
    for point in range(7):
        best = max((chances[c], c) for own, chances in model.seen if own == point for c in (1, 2, 3))
        assert (confidence[point], labels[point]) == best


def test_order_and_batch_change_nothing_but_the_seed_does():
    def run(ballots, **settings):
        votes = vote(Evaluation(Moody(), 4, **settings), ballots)
        return {b.name: confidence.round(5).tolist() for b, (_, confidence) in zip(ballots, votes, strict=True)}

    ballots = [ballot(0, 7, 4), ballot(10, 1, 1), ballot(20, 12, 3)]
    assert run(ballots, batch=1) == run(ballots[::-1], batch=5) != run(ballots, seed=1)


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0.0, 0.5, 1.0]))))
def test_the_first_of_equally_confident_occurrences_wins(extra):
    rows, confidence = map(np.array, zip(*extra, (0, 0.5), (1, 0.0), (2, 1.0), strict=True))
    wanted = [max(np.flatnonzero(rows == point), key=confidence.__getitem__) for point in range(3)]
    assert most_confident(rows, confidence, 3).tolist() == wanted


def test_nan_is_no_vote():
    with pytest.raises(ValueError, match="NaN"):
        most_confident(np.array([0]), np.array([np.nan]), 1)
