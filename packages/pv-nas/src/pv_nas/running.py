"""`minimize`: a search that runs its own trials, here or on a cluster, and stores them."""

import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from numbers import Real
from pathlib import Path
from typing import Any

from pv_nas.journal import open_journal
from pv_nas.result import Result
from pv_nas.search import Search
from pv_nas.space import Space
from pv_nas.strategies.base import Strategy
from pv_nas.trial import Choices, Trial, evaluate, no_result

MISTAKES = ("AttributeError", "ImportError", "KeyError", "ModuleNotFoundError", "NameError", "TypeError")


class Here:
    """Runs one trial at a time, in this process."""

    def __init__(self, objective: Callable[..., Any]) -> None:
        self.objective = objective
        self.out: list[tuple[Choices, Mapping[str, Any]]] = []

    def has_room(self) -> bool:
        return not self.out

    def send(self, choices: Choices, keywords: Mapping[str, Any]) -> None:
        self.out.append((choices, keywords))

    def receive(self) -> tuple[Choices, Any, float]:
        choices, keywords = self.out.pop()
        return choices, *evaluate(self.objective, choices, keywords)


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
    prepare: Callable[[Choices, Sequence[Trial]], Mapping[str, Any] | None] | None = None,
    callback: Callable[[Trial], object] | None = None,
) -> Result:
    """Find the choices for which `objective(choices)` is lowest. See `Search` for outcomes and the shared arguments.

    Args:
        budget: the number of trials, with those in the journal. With neither it nor `seconds`, 200.
        seconds: no trial but the very first starts after this time, which counts the journal's earlier sittings.
        journal: a file that stores each trial as it ends. The same call goes on from it.
        identity: JSON for whatever else must be the same to go on, such as a digest of the data.
        ray: "auto" to start a local Ray cluster, or the address of one.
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
    if seconds is not None and not (isinstance(seconds, Real) and seconds >= 0):
        raise ValueError(f"seconds must be a number of at least 0, not {seconds!r}")
    began, sent = time.perf_counter(), 0

    def late() -> bool:
        return sent > 0 and time.perf_counter() - began >= (math.inf if seconds is None else seconds)

    def feasible_in_time(choices: Choices) -> bool:
        if late():
            raise _OutOfTime
        return feasible is None or feasible(choices)

    def ask() -> Choices | None:
        try:
            return None if late() else search.ask()
        except _OutOfTime:
            return None

    budget = 200 if budget is None and seconds is None else budget
    search = Search(space, strategy, seed, budget, None if feasible is None else feasible_in_time, start)
    with ExitStack() as stack:
        stored = None
        if journal is not None:
            stored = stack.enter_context(open_journal(Path(journal), search.space, strategy, search.seed, identity))
            began, sent = began - stored.elapsed, len(stored.trials)
            for point, trial in stored.trials.items():
                search.replay(point, trial)
        workers = Here(objective)
        working, first_error = bool(search.trials), None
        while True:
            while workers.has_room() and (choices := ask()):
                workers.send(choices, (prepare and prepare(dict(choices), search.trials)) or {})
                sent += 1
            if not workers.out:
                break
            choices, outcome, took = workers.receive()
            trial = search.tell(choices, outcome, took)
            if stored:
                stored.append(search.space.encode(choices), trial, time.perf_counter() - began)
            if callback:
                callback(trial)
            if not (working := working or trial.state != "failed"):
                if len(search.trials) == 1 and isinstance(outcome, Exception):
                    first_error = outcome
                if _hopeless(search.trials):
                    break
    if not working:
        raise no_result(search.trials) from first_error
    return Result(list(search.space.values), search.trials, time.perf_counter() - began)


def _hopeless(failures: Sequence[Trial]) -> bool:
    """Whether to give up on a search that has only failed.

    A bug and a space that mostly fails look alike, so it goes on for as long as failures are cheap, unless they are
    all the same and of a kind that mistakes in code raise.
    """
    causes = {trial.cause for trial in failures}
    if len(causes) == 1 and causes.pop().startswith(MISTAKES):
        return len(failures) >= 10
    return len(failures) >= (20 if sum(trial.seconds for trial in failures) >= 300 else 200)
