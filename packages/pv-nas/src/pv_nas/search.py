"""Ask and tell: the bookkeeping around a strategy."""

import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pv_nas.constraints import Answer, Region, Unseen
from pv_nas.errors import SearchError, unknown, whole
from pv_nas.result import Result
from pv_nas.space import Point, Space
from pv_nas.strategies import STRATEGIES
from pv_nas.strategies.base import Proposal, Strategy
from pv_nas.trial import Choices, Trial, all_failed, no_result, read_outcome

ASKS = 3  # of the strategy, before a random point replaces its repeats


class Search:
    """A search whose caller runs the trials. No point is given out twice, and any number may be out at once.

    Args:
        space: the values of each decision.
        strategy: a name, or a subclass of `Strategy`.
        budget: the most trials to give out, the caller's own points included.
        feasible: whether some choices may be evaluated. Those that it refuses cost no budget.
        start: choices to give out first, if they are feasible.

    Attributes:
        trials: those that are finished, in the order told.
        checked: each point that `feasible` was asked about, with its answer.

    Example:
        >>> search = Search({"x": [1, 2, 3]}, "random")
        >>> while choices := search.ask():
        ...     trial = search.tell(choices, (choices["x"] - 2) ** 2)
        >>> search.result()
        Result(3 trials, value=0, best={'x': 2})
    """

    def __init__(
        self,
        space: Mapping[str, Collection[Any]] | Space,
        strategy: str | type[Strategy] = "shsade",
        seed: int = 0,
        budget: int | None = None,
        feasible: Callable[[Choices], bool] | None = None,
        start: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        self.space = space if isinstance(space, Space) else Space(space)
        self.seed = whole("seed", seed, 0)
        self.budget = None if budget is None else whole("budget", budget, 1)
        self.trials: list[Trial] = []
        kind = _strategy(strategy)
        self._strategy = (kind if self.space.free else Strategy)(self.space, np.random.default_rng(seed), self.budget)
        self._start = deque(map(self.space.encode, [start] if isinstance(start, Mapping) else start))
        self._taken: set[Point] = set()
        self._out: dict[Point, tuple[Any, float]] = {}  # the strategy's note, and when it went out
        shared = self.space, self._taken, self.seed
        self._region = Unseen(*shared) if feasible is None else Region(*shared, feasible)
        self.checked = self._region.log
        self._spent = False
        self._began = time.perf_counter()

    @property
    def left(self) -> int:
        """The most trials that may still be given out."""
        return max(0, min(self.budget or self.space.size, self.space.size) - len(self._taken))

    def ask(self) -> Choices | None:
        """The choices to evaluate next, or None when the budget or the space is used up.

        Raises:
            SearchError: if no feasible point can be found at all.
        """
        if not self.left:
            return None
        while self._start:
            if self._region.is_open(first := self._start.popleft()):
                return self._give_out(first, None)
        if not self._spent:
            proposed, note = self._propose()
            if (point := proposed if self._region.is_open(proposed) else self._region.substitute(proposed)) is not None:
                return self._give_out(point, note)
            self._spent = True
        if self._taken:
            return None
        if (tried := len(self.checked)) == self.space.size:
            raise SearchError(f"no point is feasible: all {tried:,} were refused")
        raise SearchError(f"none of the {tried:,} points tried is feasible; give one that is, as start=[choices]")

    def tell(self, choices: Mapping[str, Any], outcome: Any, seconds: float | None = None) -> Trial:
        """Record the outcome of choices that were asked for, or of the caller's own.

        Args:
            outcome: a number, or a mapping with "value", further measures, and "stopped": True for an estimate.
                NaN, an infinity, None or an exception is a failure.
            seconds: the trial's duration. By default, the time since it was asked for.
        """
        point = self.space.encode(choices)
        asked = self._out.get(point)
        if seconds is None:
            seconds = time.perf_counter() - asked[1] if asked else 0.0
        trial = read_outcome(self.space.decode(point), outcome, seconds)
        if not asked:
            if point in self._taken:
                raise ValueError(f"the outcome of {trial.choices} was told already")
            if not self._region.allows(point):
                raise ValueError(f"{trial.choices} is not feasible")
            self._give_out(point, None)
        self._record(point, trial)
        return trial

    def replay(self, point: Point, trial: Trial, checked: Iterable[Answer] = ()) -> None:
        """Take in a stored trial. The strategy proposes as it did then, but learns of `point` whatever it proposes."""
        note = None if point in self._start else self._propose().note
        self._record(point, replace(trial, choices=self._give_out(point, note, checked)))

    def result(self) -> Result:
        """What has been found so far. Raises `SearchError`, with the first cause, if every trial failed."""
        if self.trials and all_failed(self.trials):
            raise no_result(self.trials)
        return Result(list(self.space.values), self.trials, time.perf_counter() - self._began)

    def _propose(self) -> Proposal:
        closed = self._region.closed()
        for _ in range(ASKS):
            if (proposal := self._strategy.propose(closed)).point not in closed:
                break
        return proposal

    def _give_out(self, point: Point, note: Any, checked: Iterable[Answer] = ()) -> Choices:
        self._taken.add(point)
        self._region.enter(point, checked)
        self._out[point] = note, time.perf_counter()
        return self.space.decode(point)

    def _record(self, point: Point, trial: Trial) -> None:
        note, _ = self._out.pop(point)
        self.trials.append(trial)
        self._strategy.observe(point, math.inf if trial.state == "failed" else trial.value, note)


def _strategy(given: str | type[Strategy]) -> type[Strategy]:
    if not isinstance(given, str):
        if not callable(given):
            raise TypeError(f"strategy must be a name or a subclass of Strategy, not {given!r}")
        return given
    if given not in STRATEGIES:
        raise unknown("strategy", given, STRATEGIES)
    return STRATEGIES[given]
