"""Where each public operator reports what kind of work it does."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

Kind = Literal["irregular", "dynamic", "computation"]
F = TypeVar("F", bound=Callable[..., Any])


def reports(kind: Kind) -> Callable[[F], F]:
    return lambda function: function
