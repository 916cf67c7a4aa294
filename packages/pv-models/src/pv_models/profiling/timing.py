"""Split wall time into the kinds of work of PVCNN's Figure 2b."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pv_models.devices import CPU
from pv_models.profiling.meter import Meter
from pv_ops.profiling import observing

KINDS = ("irregular", "dynamic", "computation", "other")

# torch's functions that search, sort or follow an index.
_IRREGULAR = re.compile(
    "gather|scatter|index|embedding|grid_sample|segment|sort|unique|nonzero|masked_select|repeat_interleave"
    "|^(take|put|topk|kthvalue|bincount|bucketize|cdist)"
)
_BOOKKEEPING = {"__get__", "__len__", "dim", "size", "numel", "is_contiguous", "is_floating_point"}


def clock(device: torch.device) -> float:
    """The time in seconds, once the device has done all that it was given."""
    if device != CPU:
        with torch._C.DisableTorchFunction():  # not a call of the module's
            torch.get_device_module(device).synchronize(device)
    return perf_counter()


def kind_of(function: Callable[..., Any], args: tuple[Any, ...]) -> str:
    """The kind of a call to one of torch's own functions."""
    name = getattr(function, "__name__", "")
    if name in ("__getitem__", "__setitem__"):
        index = args[1] if isinstance(args[1], tuple) else (args[1],)
        return "irregular" if any(isinstance(part, Tensor | list) for part in index) else "computation"
    return "other" if name in _BOOKKEEPING else "irregular" if _IRREGULAR.search(name) else "computation"


class TimeMeter(Meter):
    """Seconds by layer and kind. The outermost operator decides the kind of everything inside it."""

    @contextmanager
    def watch(self) -> Iterator[None]:
        self.seconds: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._kind = "other"
        with observing(self._ours), _TorchCalls(self):
            self._since = clock(self.device)
            yield

    def settle(self) -> None:
        now = clock(self.device)
        self.seconds[self.layer, self._kind] += now - self._since
        self._since = now

    def operator(self, kind: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._kind != "other" or kind == "other":
            return function(*args, **kwargs)
        self.settle()
        self._kind = kind
        try:
            return function(*args, **kwargs)
        finally:
            self.settle()
            self._kind = "other"

    def _ours(self, *call: Any) -> Any:
        with torch._C.DisableTorchFunction():  # watching torch's calls inside an operator would only slow it
            return self.operator(*call)


class _TorchCalls(TorchFunctionMode):
    def __init__(self, meter: TimeMeter) -> None:
        super().__init__()
        self.meter = meter

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return self.meter.operator(kind_of(function, args), function, args, kwargs or {})
