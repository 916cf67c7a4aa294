"""Follow one call from layer to layer."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from threading import get_ident
from typing import Any, Self

import torch
from torch import nn

from pv_models.devices import CPU

ROOT = "(model)"


class Meter(ABC):
    """Measures something in stretches, which end whenever a layer starts or returns. So no stretch counts twice."""

    def __init__(self, module: nn.Module, device: torch.device = CPU) -> None:
        self.module, self.device, self.calls = module, device, Counter([ROOT])
        self._running, self._thread = [ROOT], get_ident()

    @property
    def layer(self) -> str:
        """The innermost layer that is running."""
        return self._running[-1]

    @abstractmethod
    def watch(self) -> AbstractContextManager[Any]:
        """Start the first stretch."""

    @abstractmethod
    def settle(self) -> None:
        """End a stretch, which belongs to `layer`, and start the next."""

    def run(self, call: Callable[[], object]) -> Self:
        with ExitStack() as stack:
            for name, layer in self.module.named_modules():
                if name:
                    stack.enter_context(layer.register_forward_pre_hook(partial(self._enter, name), prepend=True))
                    stack.enter_context(layer.register_forward_hook(self._leave, always_call=True))
            with self.watch():
                call()
                self.settle()
        return self

    def _enter(self, name: str, *_: Any) -> None:
        if get_ident() == self._thread:  # another thread may be using the same module
            self.settle()
            self._running.append(name)
            self.calls[name] += 1

    def _leave(self, *_: Any) -> None:
        if get_ident() == self._thread:
            self.settle()
            self._running.pop()
