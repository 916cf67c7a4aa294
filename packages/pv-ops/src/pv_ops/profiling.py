"""Where each public operator reports what kind of work it does, to a profiler if one is listening."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, Literal, TypeVar, cast

from torch.compiler import is_dynamo_compiling

Kind = Literal["irregular", "dynamic", "computation"]
F = TypeVar("F", bound=Callable[..., Any])
Observer = Callable[[Kind, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class _Thread(threading.local):
    observer: Observer | None = None


_thread = _Thread()


def reports(kind: Kind) -> Callable[[F], F]:
    """Mark a function as irregular access, as building a dynamic kernel, or as computation."""

    def decorate(function: F) -> F:
        def run(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or _thread.observer is None:
                return function(*args, **kwargs)
            return _thread.observer(kind, function, args, kwargs)

        # torch.compile keeps a few graphs for each code object, which all operators would otherwise share.
        run.__code__ = run.__code__.replace(co_name=function.__name__)
        return cast(F, wraps(function)(run))

    return decorate


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Hand this thread's marked calls, nested ones too, to observer(kind, function, args, kwargs), which makes them."""
    outer, _thread.observer = _thread.observer, observer
    try:
        yield
    finally:
        _thread.observer = outer
