"""Published algorithms evaluate a point as often as they reach it. Here a repeat takes its stored value, for free."""

from abc import ABC, abstractmethod
from collections.abc import Set
from typing import Any

import numpy as np

from pv_nas.space import Point, Space
from pv_nas.strategies.base import Proposal, Strategy


class Recalling(Strategy, ABC):
    """A strategy whose `breed` may repeat itself. The repeat number `patience` in a row gives way to a random point."""

    patience = 20

    def __init__(self, space: Space, random: np.random.Generator, budget: int | None) -> None:
        super().__init__(space, random, budget)
        self.known: dict[Point, float] = {}

    @abstractmethod
    def breed(self) -> Proposal:
        """The algorithm's next point, new or not."""

    @abstractmethod
    def select(self, point: Point, value: float, note: Any) -> None:
        """A result, new or stored."""

    def propose(self, taken: Set[Point]) -> Proposal:
        point, note = self.breed()
        for _ in range(self.patience - 1):
            if point not in taken:
                break
            if point in self.known:  # or else it is still out
                self.select(point, self.known[point], note)
            point, note = self.breed()
        for _ in range(self.patience):
            if point not in taken:
                break
            point = self.space.draw(self.random)
        return Proposal(point, note)

    def observe(self, point: Point, value: float, note: Any) -> None:
        self.known[point] = value
        self.select(point, value, note)
