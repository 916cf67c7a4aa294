"""The error of a search that cannot give a result, and the checks of arguments that several modules share."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any


class SearchError(ValueError):
    """Every trial failed, no point is feasible, or the cluster cannot be used. Prints as one line."""


def unknown(kind: str, name: Any, known: Iterable[str]) -> ValueError:
    known = list(known)
    near = get_close_matches(str(name), known)
    hint = f"did you mean {' or '.join(map(repr, near))}?" if near else f"choose from {', '.join(known)}"
    return ValueError(f"unknown {kind} {name!r}; {hint}")


def whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)
