"""What a strategy supplies. `Search` does the bookkeeping for all of them."""

from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np

from pv_nas.space import Point, Space


class Proposal(NamedTuple):
    point: Point
    note: Any = None  # how it was made, which comes back with its result


class Strategy:
    """Random search, and the base of the others. Each draws only from `random`, so the same results repeat a run.

    `budget` is None if the number of trials is not known ahead. The space has at least one free decision.
    """

    def __init__(self, space: Space, random: np.random.Generator, budget: int | None) -> None:
        self.space, self.random, self.budget = space, random, budget

    def propose(self, taken: Set[Point]) -> Proposal:
        """The next point. `taken` holds those that are evaluated or still out; any number may be out.

        If the point is taken or breaks a constraint, `Search` evaluates another in its place, under the same note.
        Under a constraint, `in taken` is also true of points that are probably infeasible, so test with `in`.
        """
        return Proposal(self.space.draw(self.random))

    def observe(self, point: Point, value: float, note: Any) -> None:
        """A result, in any order. Lower is better, and a failure is infinite. A user's own point has the note None."""
