"""Hard constraints: finding a point that is new and feasible, with few calls to a test that may be slow."""

from bisect import insort
from collections.abc import Callable, Set
from random import Random

from pv_nas.space import Choices, Point, Space

PATIENCE = 20_000  # random points refused in a row before giving up, so a space up to this size is searched whole
PATHS = 3
HALVINGS = 5
NUDGES = 30
ELITE = 8


class Region:
    """The points that `feasible` accepts, which is asked once about each.

    What `replace` returns depends on the seed and the trials, never on which answers are remembered. So a search
    that goes on from its journal makes the same choices without repeating the earlier calls.
    """

    def __init__(self, space: Space, feasible: Callable[[Choices], bool] | None, seed: int, taken: Set[Point]) -> None:
        self.space, self.feasible, self.seed, self.taken = space, feasible, seed, taken
        self.answers: dict[Point, bool] = {}
        self.inside: list[Point] = []
        self.elite: list[tuple[float, Point]] = []
        self.shuffled = space.shuffled(Random(seed))

    def __contains__(self, point: Point) -> bool:
        if self.feasible is None:
            return True
        if point not in self.answers:
            self.answers[point] = bool(self.feasible(self.space.decode(point)))
        return self.answers[point]

    def enter(self, point: Point) -> None:
        """Note a trial's point, which later repairs may lead towards."""
        self.answers[point] = True
        self.inside.append(point)

    def rank(self, point: Point, value: float) -> None:
        insort(self.elite, (value, point))
        del self.elite[ELITE:]

    def replace(self, point: Point) -> Point | None:
        """`point` if it is new and feasible, else another that is. None if there is none to be found."""
        if self._open(point):
            return point
        if self.feasible is None or not self.inside:
            return self._any()
        random = Random(f"{self.seed} {len(self.taken)}")
        return self._repair(point, random) or self._nudge(random) or self._any()

    def _open(self, point: Point) -> bool:
        return point not in self.taken and point in self

    def _repair(self, point: Point, random: Random) -> Point | None:
        for _ in range(PATHS):
            if found := self._bisect(random.choice(self.inside), point, random):
                return found
        return None

    def _bisect(self, inside: Point, outside: Point, random: Random) -> Point | None:
        steps = [(d, b) for d, (a, b) in enumerate(zip(inside, outside, strict=True)) if a != b]
        random.shuffle(steps)
        found, low, high = None, 0, len(steps)
        for _ in range(HALVINGS):
            if high - low < 2:
                break
            middle = (low + high) // 2
            changed = dict(steps[:middle])
            point = tuple(changed.get(d, a) for d, a in enumerate(inside))
            if point in self:
                found, low = found if point in self.taken else point, middle
            else:
                high = middle
        return found

    def _nudge(self, random: Random) -> Point | None:
        for _ in range(NUDGES):
            point = list(random.choice(self.inside))
            decision = random.randrange(len(point))
            point[decision] = random.randrange(self.space.sizes[decision])
            if self._open(tuple(point)):
                return tuple(point)
        return None

    def _any(self) -> Point | None:
        refused = 0
        for point in self.shuffled:
            if self._open(point):
                return point
            refused = 0 if point in self.taken else refused + 1
            if refused == PATIENCE:
                break
        return None
