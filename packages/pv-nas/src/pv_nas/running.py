"""`minimize`: a search that runs its own trials, here or on a cluster, and stores them."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pv_nas.journal import open_journal
from pv_nas.result import Result
from pv_nas.search import Search
from pv_nas.space import Space
from pv_nas.strategies.base import Strategy
from pv_nas.trial import Choices, Finished, Trial, evaluate, no_result

if TYPE_CHECKING:
    from pv_nas.cluster import Cluster

Prepare = Callable[[Choices, Sequence[Trial]], Mapping[str, Any] | None]
MISTAKES = ("AttributeError", "ImportError", "KeyError", "ModuleNotFoundError", "NameError", "TypeError")


class Here:
    """Runs one trial at a time, in this process."""

    def __init__(self, objective: Callable[..., Any]) -> None:
        self.objective = objective
        self.out: list[tuple[Choices, Mapping[str, Any]]] = []

    def has_room(self) -> bool:
        return not self.out

    def is_busy(self) -> bool:
        return bool(self.out)

    def send(self, choices: Choices, keywords: Mapping[str, Any]) -> None:
        self.out.append((choices, keywords))

    def receive(self) -> Finished | None:
        return evaluate(self.objective, *self.out.pop())


class Clock:
    """The time spent over all sittings, and its limit. The limit holds once a trial has gone out."""

    def __init__(self, limit: float | None) -> None:
        if limit is not None and not (isinstance(limit, Real) and limit >= 0):
            raise ValueError(f"seconds must be a number of at least 0, not {limit!r}")
        self.limit, self.began, self.armed = limit, time.perf_counter(), False

    def elapsed(self) -> float:
        return time.perf_counter() - self.began

    def is_up(self) -> bool:
        return self.armed and self.limit is not None and self.elapsed() >= self.limit

    def guard(self, feasible: Callable[[Choices], bool]) -> Callable[[Choices], bool]:
        def in_time(choices: Choices) -> bool:
            if self.is_up():
                raise _OutOfTime
            return feasible(choices)

        return in_time


class _OutOfTime(Exception):
    """Ends a long hunt for a feasible point."""


def minimize(
    objective: Callable[..., Any],
    space: Mapping[str, Collection[Any]] | Space,
    budget: int | None = None,
    seed: int = 0,
    strategy: str | type[Strategy] = "shsade",
    *,
    feasible: Callable[[Choices], bool] | None = None,
    start: Iterable[Mapping[str, Any]] = (),
    seconds: float | None = None,
    journal: str | os.PathLike[str] | None = None,
    identity: Any = None,
    ray: str | None = None,
    resources: Mapping[str, float] | None = None,
    prepare: Prepare | None = None,
    callback: Callable[[Trial], object] | None = None,
) -> Result:
    """Find the choices for which `objective(choices)` is lowest. See `Search` for outcomes and the shared arguments.

    Args:
        budget: the number of trials, with those in the journal. With neither it nor `seconds`, 200.
        seconds: no trial but the very first starts after this time, which counts the journal's earlier sittings.
        journal: a file that stores each trial as it ends. The same call goes on from it.
        identity: JSON for whatever else must be the same to go on, such as a digest of the data.
        ray: "auto" to start a local Ray cluster, or the address of one.
        resources: what a trial needs on the cluster, such as {"GPU": 1}. One CPU, unless it says otherwise.
        prepare: called here with the choices and the finished trials, just before a trial goes out.
            What it returns is passed to the objective as keywords.
        callback: called with each new trial, once it is stored.

    Raises:
        SearchError: if every trial fails or nothing is feasible.
        PointDataError: if the journal is damaged, in use, another search's, or cannot be written.

    Example:
        >>> minimize(lambda choices: abs(choices["x"] - 7), {"x": range(10)}, strategy="random")
        Result(10 trials, value=0, best={'x': 7})
    """
    if not callable(objective):
        raise TypeError(f"objective must be a function of the choices, not a {type(objective).__name__}")
    if ray is not None and not isinstance(ray, str):
        raise TypeError(f'ray must be "auto" or an address, not {ray!r}')
    clock = Clock(seconds)
    budget = 200 if budget is None and seconds is None else budget
    search = Search(space, strategy, seed, budget, feasible and clock.guard(feasible), start)
    with ExitStack() as stack:
        stored = None
        if journal is not None:
            stored = stack.enter_context(open_journal(Path(journal), search.space, strategy, search.seed, identity))
            clock.began, clock.armed = clock.began - stored.elapsed, bool(stored.lines)
            for line, trial in zip(stored.lines, stored.trials(), strict=True):
                search.replay(line.point, trial, line.checked)
        noted = len(search.checked)
        workers: Here | Cluster = Here(objective)
        if ray is not None and search.left and not clock.is_up():
            from pv_nas.cluster import open_cluster

            workers = stack.enter_context(open_cluster(ray, objective, resources or {}, search.left))
        working, first_error = bool(search.trials), None  # a journal of nothing but failures was begun again
        for choices, outcome, took in _run(search, workers, clock, prepare):
            if not search.trials and isinstance(outcome, Exception):
                first_error = outcome
            trial = search.tell(choices, outcome, took)
            if stored:
                stored.append(search.space.encode(choices), trial, clock.elapsed(), search.checked[noted:])
                noted = len(search.checked)
            if callback is not None:
                callback(trial)
            if working := working or trial.state != "failed":
                first_error = None  # its traceback holds on to the objective's memory
            elif _hopeless(search.trials):
                break
    if not working:
        raise no_result(search.trials) from first_error
    return Result(list(search.space.values), search.trials, clock.elapsed())


def _run(search: Search, workers: "Here | Cluster", clock: Clock, prepare: Prepare | None) -> Iterator[Finished]:
    """Keep the workers busy until nothing is left or the time is up, and yield each trial that ends."""
    more = True
    while (more := more and search.left > 0 and not clock.is_up()) or workers.is_busy():
        if more and workers.has_room():
            try:
                choices = search.ask()
            except _OutOfTime:
                choices = None
            if choices is None or clock.is_up():
                more = False
            else:
                workers.send(choices, (prepare and prepare(dict(choices), search.trials)) or {})
                clock.armed = True
        elif finished := workers.receive():
            yield finished


def _hopeless(failures: Sequence[Trial]) -> bool:
    """Whether to give up on a search that has only failed.

    A bug and a space that mostly fails look alike, so it goes on for as long as failures are cheap, unless they are
    all the same and of a kind that mistakes in code raise.
    """
    causes = {trial.cause for trial in failures}
    if len(causes) == 1 and causes.pop().startswith(MISTAKES):
        return len(failures) >= 10
    return len(failures) >= (20 if sum(trial.seconds for trial in failures) >= 300 else 200)
