"""One evaluation: calling the objective, and reading what it gave."""

import math
import reprlib
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pv_nas.errors import SearchError

Choices = dict[str, Any]
Finished = tuple[Choices, Any, float]  # with the outcome, and the seconds that it took
State = Literal["complete", "stopped", "failed"]
COLUMNS = ("value", "state", "seconds", "cause")


@dataclass(frozen=True, slots=True)
class Trial:
    """A finished trial.

    Attributes:
        value: NaN if it failed, and an estimate if it was stopped.
        measures: the objective's further numbers, NaN where one is not finite.
        cause: why it failed, or "".
    """

    choices: Choices
    value: float
    state: State
    measures: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    cause: str = ""


def evaluate(objective: Callable[..., Any], choices: Choices, keywords: Mapping[str, Any]) -> Finished:
    """The outcome is what the objective returned or raised."""
    began = time.perf_counter()
    try:
        outcome = objective(dict(choices), **keywords)
    except Exception as error:
        outcome = error
    return choices, outcome, time.perf_counter() - began


def read_outcome(choices: Choices, outcome: Any, seconds: float) -> Trial:
    """An outcome of the wrong form raises: it is a mistake in the objective, whatever the choices."""
    if isinstance(outcome, Trial):
        return replace(outcome, choices=choices)
    if isinstance(outcome, Exception):
        cause = " ".join(f"{type(outcome).__name__}: {outcome}".split()).removesuffix(":")
        # A file's name may hold surrogates, which UTF-8 cannot store.
        return Trial(choices, math.nan, "failed", {}, seconds, cause.encode(errors="backslashreplace").decode())
    given = dict(outcome) if isinstance(outcome, Mapping) else {"value": outcome}
    if "value" not in given:
        raise ValueError(f"an outcome that is a mapping needs the key 'value', but has only {list(given)}")
    raw, stopped = given.pop("value"), given.pop("stopped", False)
    for name in given:
        if not isinstance(name, str) or name in choices or name in COLUMNS:
            raise ValueError(f"a measure cannot be named {name!r}; take a string that names no decision or column")
    value, measures = _number("value", raw), {name: _number(name, own) for name, own in given.items()}
    if math.isnan(value):
        return Trial(choices, value, "failed", measures, seconds, f"the objective gave {raw}")
    return Trial(choices, value, "stopped" if stopped else "complete", measures, seconds)


def all_failed(trials: Sequence[Trial]) -> bool:
    return all(trial.state == "failed" for trial in trials)


def no_result(trials: Sequence[Trial]) -> SearchError:
    """The error for trials of which none is complete."""
    if not trials:
        return SearchError("no trial has finished yet")
    if not all_failed(trials):
        return SearchError("no trial is complete: each one failed or was stopped early")
    which = "the only trial failed" if len(trials) == 1 else f"all {len(trials)} trials failed, the first"
    return SearchError(f"{which} with: {trials[0].cause}")


def _number(name: str, given: Any) -> float:
    if given is None:
        return math.nan
    if not isinstance(given, str | bytes):
        with suppress(TypeError, ValueError, RuntimeError, OverflowError):  # a tensor of several, or a huge integer
            number = float(given.item() if hasattr(given, "item") else given)
            return number if math.isfinite(number) else math.nan
    raise TypeError(f"an outcome's {name!r} must be one number, not {reprlib.repr(given)}")
