"""Label every point of a shape or window with a network that takes a fixed number of points."""

from collections.abc import Iterable, Iterator
from itertools import islice, tee
from typing import NamedTuple

import numpy as np

from pv_models.datasets.clouds import Cloud, Evaluation, stream


class Ballot(NamedTuple):
    name: str  # seeds its draw
    cloud: Cloud  # all its points, at least one
    draws: int  # clouds to cut from it, which together must be large enough to hold every point
    classes: slice = slice(0, None)  # those that its points may take


def vote(evaluation: Evaluation, ballots: Iterable[Ballot]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each ballot in turn, the label (N,) int64 of each point and its confidence (N,) float32.

    The points are repeated to fill the draws, shuffled and cut into clouds. Each takes the label of its most confident
    occurrence, by a softmax over all classes. Batches run across ballots, which are read only a batch ahead.
    """
    ahead, behind = tee((ballot, _draw(ballot, evaluation)) for ballot in ballots)
    clouds = (Cloud(b.cloud.pos[rows], b.cloud.feat[rows], b.cloud.category) for b, draws in ahead for rows in draws)
    outputs = evaluation.outputs(clouds, lambda logits: logits.softmax(1), per_point=True)
    for ballot, draws in behind:
        chances = np.concatenate([chance[:, ballot.classes] for chance in islice(outputs, len(draws))])
        labels = chances.argmax(1)
        confidence = chances[np.arange(len(labels)), labels]
        best = most_confident(draws.ravel(), confidence, len(ballot.cloud.pos))
        yield labels[best] + ballot.classes.start, confidence[best]


def most_confident(rows: np.ndarray, confidence: np.ndarray, points: int) -> np.ndarray:
    """(points,): for each point, which of its occurrences in rows has the highest confidence. The first wins a tie.

    Example:
        >>> most_confident(np.array([1, 0, 1, 0]), np.array([0.5, 0.7, 0.9, 0.7]), 2).tolist()
        [1, 2]
    """
    if np.isnan(confidence).any():
        raise ValueError("the model gives NaN on this data")
    highest = np.full(points, -np.inf, confidence.dtype)
    np.maximum.at(highest, rows, confidence)
    winners = np.flatnonzero(confidence == highest[rows])
    best = np.full(points, len(rows))
    np.minimum.at(best, rows[winners], winners)
    assert (best < len(rows)).all(), "every point must occur"
    return best


def _draw(ballot: Ballot, evaluation: Evaluation) -> np.ndarray:
    """(draws, points): rows of the ballot's cloud."""
    rows = np.arange(ballot.draws * evaluation.points) % len(ballot.cloud.pos)
    return stream(evaluation.seed, ballot.name).permutation(rows).reshape(ballot.draws, -1)
