"""Hard constraints: finding a point that is new and feasible, with few calls to a test that may be slow."""

import time
from collections.abc import Callable, Iterable, Iterator, Set
from random import Random
from typing import Any

from pv_nas.boundary import NOISE, Boundary
from pv_nas.space import Choices, Point, Space

Answer = tuple[Point, bool]

PATIENCE = 20_000  # random points refused in a row before giving up, so a space up to this size is searched whole
PATIENCE_S = 60  # the same for a slow test, in larger spaces only
ANCHORS = 1, 4, 16  # each try at a repair leads to the deepest of so many trials; any one keeps the trials diverse
HALVINGS, NUDGES = 5, 30
UNSCREENED = 5  # the strategy has a free hand once in so many trials, in case the boundary is guessed wrongly
MAX_LESSONS = 64  # for each trial


class Unseen:
    """The points that are not taken yet, where there is no constraint."""

    def __init__(self, space: Space, taken: Set[Point], seed: int) -> None:
        self.space, self.taken, self.seed = space, taken, seed
        self.shuffled = space.shuffled(Random(seed))
        self.log: list[Answer] = []

    def allows(self, point: Point) -> bool:
        return True

    def is_open(self, point: Point) -> bool:
        return point not in self.taken and self.allows(point)

    def closed(self) -> Set[Point]:
        """What the strategy should not propose."""
        return self.taken

    def substitute(self, point: Point) -> Point | None:
        """An open point in place of one that is not, or None if none can be found."""
        return next(filter(self.is_open, self.shuffled), None)

    def enter(self, point: Point, answers: Iterable[Answer] = ()) -> None:
        """Note a point that is given out, and for a stored one the answers that led to it."""


class Region(Unseen):
    """The points that `feasible` accepts, which is asked once about each.

    All that it does follows from the seed, the trials and the `log` of answers. So a search that goes on from its
    journal makes the same choices, and repeats no call.
    """

    def __init__(self, space: Space, taken: Set[Point], seed: int, feasible: Callable[[Choices], bool]) -> None:
        super().__init__(space, taken, seed)
        self.feasible = feasible
        self.answers: dict[Point, bool] = {}
        self.inside: list[Point] = []
        self.refused: set[Point] = set()
        self.boundary: Boundary | None = None  # from the first refusal on
        self.learnt = 0  # of the log
        self.surrounded = 0  # of the points inside, the first so many have no open neighbour

    def allows(self, point: Point) -> bool:
        if point not in self.answers:
            self._note([(point, bool(self.feasible(self.space.decode(point))))])
        return self.answers[point]

    def closed(self) -> Set[Point]:
        return Closed(self, self.boundary if len(self.taken) % UNSCREENED else None)

    def substitute(self, point: Point) -> Point | None:
        if not self.inside:
            return self._any()
        random = Random(f"{self.seed} {len(self.taken)}")
        if point in self.taken:
            point = next(self.space.shuffled(random))
            if self.is_open(point):
                return point
        for count in ANCHORS:
            if found := self._bisect(min(random.choices(self.inside, k=count), key=self._excess), point, random):
                return found
        return self._nudge(random) or self._flood() or self._any()

    def enter(self, point: Point, answers: Iterable[Answer] = ()) -> None:
        # Learning only here makes what a proposal sees the same in a replay, which has a trial's answers all at once.
        self._note(answers)
        self.inside.append(point)
        lessons, self.learnt = self.log[self.learnt :], len(self.log)
        self.refused.update(own for own, accepted in lessons if not accepted)
        if self.refused and self.boundary is None:
            self.boundary, lessons = Boundary(self.space), self.log
        if self.boundary:
            self.boundary.learn(lessons[-MAX_LESSONS:])

    def _note(self, answers: Iterable[Answer]) -> None:
        for point, accepted in answers:
            self.answers[point] = accepted
            self.log.append((point, accepted))

    def _excess(self, point: Point) -> float:
        return self.boundary.excess(point) if self.boundary else 0.0

    def _bisect(self, inside: Point, outside: Point, random: Random) -> Point | None:
        """Change one decision after another, in random order, and halve that way to find its last feasible point."""
        steps: list[tuple[int, int]] = []
        for decision in random.sample(range(len(inside)), len(inside)):
            here, there = inside[decision], outside[decision]
            count = min(abs(there - here), 2**HALVINGS if self.space.ordered[decision] else 1)
            steps += [(decision, here + (there - here) * (step + 1) // count) for step in range(count)]
        found, low, high = None, 0, len(steps)
        for _ in range(HALVINGS):
            middle = (low + high) // 2
            if self.allows(point := _changed(inside, steps[:middle])):
                found, low = found if point in self.taken else point, middle
            else:
                high = middle
        return found

    def _nudge(self, random: Random) -> Point | None:
        """Try a few of the trials' neighbours, the likeliest first."""
        near = []
        for _ in range(NUDGES):
            point = random.choice(self.inside)
            decision = random.randrange(len(point))
            near.append(_changed(point, [(decision, random.choice(self._beside(point, decision)))]))
        near = [point for point in near if point not in self.taken and point not in self.refused]
        return next(filter(self.is_open, sorted(near, key=self._excess)[:HALVINGS]), None)

    def _flood(self) -> Point | None:
        """Try every neighbour of every trial, which finds all of a connected region, however small its share."""
        while self.surrounded < len(self.inside):
            centre = self.inside[self.surrounded]
            for decision in range(len(centre)):
                for index in self._beside(centre, decision):
                    if self.is_open(point := _changed(centre, [(decision, index)])):
                        return point
            self.surrounded += 1
        return None

    def _beside(self, point: Point, decision: int) -> range:
        size, here = self.space.sizes[decision], point[decision]
        return range(max(here - 1, 0), min(here + 2, size)) if self.space.ordered[decision] else range(size)

    def _any(self) -> Point | None:
        refused, began = 0, time.perf_counter()
        for point in self.shuffled:
            if self.is_open(point):
                return point
            refused = 0 if point in self.taken else refused + 1
            if self.space.size > PATIENCE and (refused == PATIENCE or time.perf_counter() - began > PATIENCE_S):
                break
        return None


class Closed(Set[Point]):
    """The taken points, which for one proposal also seem to hold those that were refused or probably would be.

    A strategy that keeps clear of taken points so keeps inside the limit, and knows nothing of constraints.
    """

    def __init__(self, region: Region, boundary: Boundary | None) -> None:
        self.taken, self.refused, self.boundary = region.taken, region.refused, boundary
        self.vetoes = 5_000  # then it gives way, so that a strategy that draws until it succeeds does end

    def __contains__(self, point: Any) -> bool:
        if point in self.taken:
            return True
        if self.vetoes and (point in self.refused or (self.boundary and self.boundary.excess(point) > NOISE / 2)):
            self.vetoes -= 1
            return True
        return False

    def __iter__(self) -> Iterator[Point]:
        return iter(self.taken)

    def __len__(self) -> int:
        return len(self.taken)

    _from_iterable = set  # the type of `candidates - closed`


def _changed(point: Point, changes: Iterable[tuple[int, int]]) -> Point:
    changed = list(point)
    for decision, index in changes:
        changed[decision] = index
    return tuple(changed)
