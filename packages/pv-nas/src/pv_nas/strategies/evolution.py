"""Regularized evolution (Real et al., 2019)."""

from collections import deque
from typing import Any

import numpy as np

from pv_nas.space import Point, Space
from pv_nas.strategies.base import Proposal
from pv_nas.strategies.recalling import Recalling

POPULATION, SAMPLE = 20, 5


class Evolution(Recalling):
    """The best of a sample has a child with one decision changed, which replaces the oldest member."""

    def __init__(self, space: Space, random: np.random.Generator, budget: int | None) -> None:
        super().__init__(space, random, budget)
        self.members: deque[tuple[Point, float]] = deque(maxlen=POPULATION)

    def breed(self) -> Proposal:
        if len(self.members) < POPULATION:
            return Proposal(self.space.draw(self.random))
        sample = [self.members[index] for index in self.random.permutation(POPULATION)[:SAMPLE]]
        child = list(min(sample, key=lambda member: member[1])[0])
        decision = self.random.integers(len(child))
        size = int(self.space.sizes[decision])
        child[decision] = (child[decision] + int(self.random.integers(1, size))) % size
        return Proposal(tuple(child))

    def select(self, point: Point, value: float, note: Any) -> None:
        self.members.append((point, value))
