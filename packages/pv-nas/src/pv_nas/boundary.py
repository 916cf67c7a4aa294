"""A guess at where a constraint lies, from the points that it has accepted and refused."""

import math
from collections.abc import Iterable
from operator import getitem

import numpy as np

from pv_nas.space import Point, Space

NOISE = 0.1
MAX_DECISIONS, MAX_KNOTS, MAX_WEIGHTS = 256, 16, 512


class Boundary:
    """Takes the constraint for a limit on a sum with a term for each decision, as size and latency nearly are.

    It is Bayesian probit regression, updated one answer at a time by assumed density filtering. The prior expects the
    terms of numbers to be nearly straight lines that slope the same way, so a few answers say a lot.
    """

    def __init__(self, space: Space) -> None:
        decisions = list(zip(space.sizes.tolist(), space.ordered.tolist(), strict=True))[:MAX_DECISIONS]
        knots = min(MAX_KNOTS, MAX_WEIGHTS // len(decisions))
        self.bases = [_basis(size, min(size, knots), ordered) for size, ordered in decisions]
        widths = [basis.shape[1] for basis in self.bases]
        self.splits = np.cumsum(widths)[:-1]
        owner = np.repeat(np.arange(len(widths)), widths)
        ordered = space.ordered[owner]
        ramp = np.concatenate([np.linspace(-1, 1, width) for width in widths]) * ordered
        slopes = np.outer(ramp, ramp) * (1 + 0.5 * (owner[:, None] == owner))
        self.covariance = (slopes + np.diag(np.where(ordered, 0.1, 1)) + 4 / len(widths)) / len(widths)
        self.mean = np.zeros(len(owner))
        self.learn([])

    def learn(self, answers: Iterable[tuple[Point, bool]]) -> None:
        for point, accepted in answers:
            features = np.concatenate([basis[index] for basis, index in zip(self.bases, point, strict=False)])
            spread = self.covariance @ features
            deviation = math.sqrt(spread @ features + NOISE**2)
            step = spread / (-deviation if accepted else deviation)
            z = max(self.mean @ features / (-deviation if accepted else deviation), -30)  # or else 0 / 0
            pull = math.sqrt(2 / math.pi) * math.exp(-z * z / 2) / math.erfc(-z / math.sqrt(2))
            self.mean += pull * step
            self.covariance -= np.outer(pull * (pull + z) * step, step)
        weights = np.split(self.mean, self.splits)
        self.terms = [(basis @ own).tolist() for basis, own in zip(self.bases, weights, strict=True)]

    def excess(self, point: Point) -> float:
        """Above 0 where a refusal is the likelier answer."""
        return sum(map(getitem, self.terms, point))


def _basis(size: int, knots: int, ordered: bool) -> np.ndarray:
    """(size, knots): one-hot if there is a knot for each value. Otherwise numbers interpolate, and the rest share."""
    if not ordered:
        return np.eye(knots)[np.arange(size) % knots]
    return (1 - abs(np.linspace(0, knots - 1, size)[:, None] - np.arange(knots))).clip(0)
