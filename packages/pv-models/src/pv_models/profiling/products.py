"""Count the multiply-adds of matrix products and convolutions."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from pv_models.profiling.meter import Meter
from pv_ops import Neighbours
from pv_ops.profiling import observing


def _linear(*, feat: Tensor | Sequence[Tensor], weight: Tensor, **_: Any) -> int:
    return len(feat if isinstance(feat, Tensor) else feat[0]) * math.prod(weight.shape)


def _table_conv(*, weight: Tensor, table: Tensor, **_: Any) -> int:
    return int((table >= 0).sum()) * math.prod(weight.shape[1:])


def _kernel_sum(*, feat: Tensor, neighbours: Neighbours, points: Tensor, **_: Any) -> int:
    return int((neighbours.index >= 0).sum()) * len(points) * feat.shape[1]


def _kernel_depthwise(*, weight: Tensor, gate: Tensor | None = None, **others: Any) -> int:
    each = weight.numel() + (0 if gate is None else gate[:, 1:].numel())
    return _kernel_sum(**others) + len(others["neighbours"].index) * each


# From the arguments: an absent neighbour costs nothing, and a zero in the input counts like any other value.
_FORMULAS: dict[str, Callable[..., int]] = {
    "linear": _linear,
    "table_conv": _table_conv,
    "kernel_sum": _kernel_sum,
    "kernel_depthwise": _kernel_depthwise,
}


class ProductMeter(Meter):
    """Multiply-adds by layer: those of our operators by the formulas above, and torch's by its own counter."""

    @contextmanager
    def watch(self) -> Iterator[None]:
        self.multiply_adds: Counter[str] = Counter()
        self._flops, self._inside = 0, False
        with observing(self._operator), FlopCounterMode(display=False) as self._counter:
            yield

    def settle(self) -> None:
        before, self._flops = self._flops, self._counter.get_total_flops()
        if not self._inside:
            self.multiply_adds[self.layer] += (self._flops - before) // 2

    def _operator(self, kind: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        formula = function.__module__.startswith("pv_ops.") and _FORMULAS.get(function.__name__)
        if self._inside or not formula:
            return function(*args, **kwargs)
        self.settle()
        self._inside = True
        try:
            out = function(*args, **kwargs)
        finally:
            self.settle()
            self._inside = False
        self.multiply_adds[self.layer] += formula(**inspect.signature(function).bind(*args, **kwargs).arguments)
        return out
