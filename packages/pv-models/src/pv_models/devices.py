"""Choose the device that a command works on, and give way when it runs out of memory."""

import gc
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import nn

B = TypeVar("B")
T = TypeVar("T")

CPU = torch.device("cpu")
# Only torch's GPU allocator raises OutOfMemoryError. The driver, cuBLAS, cuDNN and the CPU's say it in words.
_EXHAUSTED = re.compile("out.of.memory|alloc(ation)?_failed|can't allocate memory|not enough memory", re.IGNORECASE)


@dataclass
class Placement:
    """Where work runs. It retreats as memory runs out: to smaller batches, and then to the CPU."""

    device: torch.device = CPU
    pinned: bool = True  # whether to fail rather than leave the device
    notify: Callable[[str], None] = warnings.warn
    limit: int = sys.maxsize  # blocks in a batch
    notices: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        name = f" ({torch.cuda.get_device_name(self.device)})" if self.device.type == "cuda" else ""
        return f"{self.device}{name}"

    def describe(self) -> dict[str, Any]:
        """For a report: the device that work ended on, and what gave way before."""
        return {"device": str(self.device), "notices": list(self.notices)}

    def notice(self, text: str) -> None:
        self.notices.append(text)
        self.notify(text)

    def move(self, model: nn.Module) -> bool:
        """Bring the model to the device, also after a move that failed half way. False if it was there."""
        if away := any(tensor.device != self.device for tensor in (*model.parameters(), *model.buffers())):
            model.to(self.device)
        return away

    def attempt(self, work: Callable[[Sequence[B]], T], blocks: Sequence[B]) -> T:
        """work(the first blocks, as many as fit). It reads `device` anew each time, and must be safe to repeat.

        Raises:
            MemoryError: one block is too much, and there is nowhere else to go.
        """
        while True:
            some = blocks[: self.limit]
            try:
                return work(some)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
            gc.collect()  # out here, where the traceback no longer holds the failed call's tensors
            self._retreat(len(some))

    def _retreat(self, blocks: int) -> None:
        if blocks > 1:
            self.limit = blocks // 2
            self.notice(f"out of memory on {self.device}; carrying on with the batch halved to {self.limit}")
        elif self.pinned or self.device == CPU:
            raise MemoryError(f"one block does not fit on {self.device}{_advice(self.device)}")
        else:
            self.notice(f"one block does not fit on {self.device}; carrying on with the CPU")
            self.device, self.limit = CPU, sys.maxsize


@contextmanager
def placed(name: str, notify: Callable[[str], None]) -> Iterator[Placement]:
    """Work on "auto", "cpu", "cuda" or "cuda:N", in full float32. Running out of memory there is a MemoryError.

    Raises:
        ValueError: the named GPU cannot be used.
    """
    placement = Placement(pinned=name != "auto", notify=notify)
    if name == "auto":
        placement.device = _first_usable(placement.notice)
    elif name != "cpu":
        try:
            placement.device = _start(int(name.partition(":")[2] or 0))
        except ValueError as error:
            raise ValueError(f"cannot use --device {name}: {error}") from error
    try:
        # cuDNN rounds to TF32 by default. Setting `conv.fp32_precision` instead would make reading `allow_tf32` raise.
        with torch.backends.cudnn.flags(torch.backends.cudnn.enabled, deterministic=True, allow_tf32=False):
            yield placement
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise MemoryError(f"the work does not fit on {placement.device}{_advice(placement.device)}") from error
        raise


@contextmanager
def repeatable(device: torch.device, otherwise: str = "error") -> Iterator[None]:
    """Have training on a GPU give the same bits on every run, as it does on the CPU anyway.

    An operator that cannot raises, or with `otherwise` "warn" says so.
    """
    mode = torch.get_deterministic_debug_mode()
    if mode or device == CPU:
        yield
        return
    torch.set_deterministic_debug_mode(otherwise)
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)


def _first_usable(notice: Callable[[str], None]) -> torch.device:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    faults = [gist(warning.message) for warning in caught]  # such as a driver that is too old
    for index in range(count):
        try:
            return _start(index)
        except ValueError as error:
            faults.append(str(error))
    if faults:
        notice(f"using the CPU, as no GPU can be used: {faults[-1]}")
    return CPU


def _start(index: int) -> torch.device:
    """Make a GPU the current one, and see it work. Raises ValueError with the cause if it does not."""
    if not torch.backends.cuda.is_built():
        raise ValueError(f"torch {torch.__version__} is built without CUDA; install a CUDA build from pytorch.org")
    try:
        with warnings.catch_warnings(action="ignore"):  # about a GPU without kernels, which the trial shows too
            torch.cuda.init()
            if index < (count := torch.cuda.device_count()):
                torch.cuda.set_device(device := torch.device("cuda", index))
                trial = torch.ones(8, 8, device=device)
                (trial @ trial).sum().item()
                return device
    except Exception as error:  # torch has several types for these, AssertionError among them
        raise ValueError(gist(error)) from error
    raise ValueError(f"there {'is only cuda:0' if count == 1 else f'are only cuda:0 to cuda:{count - 1}'}")


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(_EXHAUSTED.search(str(error)))


def _advice(device: torch.device) -> str:
    return "" if device == CPU else "; free some of its memory, or use --device cpu"


def gist(error: object) -> str:
    """The first sentence of one of torch's long messages."""
    return re.split(r"\n|\. ", str(error).strip())[0]
