"""Call the kernels of a .cu file on tensors."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from pv_ops._gpu import driver

BLOCK = 256  # threads
SCALARS = {torch.float32: "float", torch.float16: "Half", torch.bfloat16: "Bfloat"}


@dataclass(frozen=True)
class Kernel:
    """`name(rows, columns, ...)` in the kernels.cu beside a Python file, run by a thread for each row and column.

    It takes Python's ints as i64, floats as double, and tensors as pointers to contiguous memory, so outputs must be
    contiguous. `Scalar` is the dtype of the first floating-point tensor.
    """

    beside: str
    name: str
    packed: bool = False  # a column is a pack of WIDTH channels: 4 where sizes and addresses allow, else 1
    across: int = 32  # the most columns in one block

    def __call__(self, rows: int, columns: int, *args: Tensor | int | float, cooperative: bool = False) -> None:
        """If `cooperative`, all blocks run at once and may wait for each other."""
        ready = [arg.contiguous() if isinstance(arg, Tensor) else arg for arg in args]
        tensors = [arg for arg in ready if isinstance(arg, Tensor)]
        device = common_device(*tensors)
        if not rows or not columns:
            return
        dtype = next((tensor.dtype for tensor in tensors if tensor.dtype in SCALARS), torch.float32)
        width = 4 if self.packed and columns % 4 == 0 and not any(t.data_ptr() % 16 for t in tensors) else 1
        columns //= width
        across = min(1 << (columns - 1).bit_length(), self.across)
        down = max(BLOCK // across, 1)
        grid, defines = (-(-rows // down), -(-columns // across)), (f"-DSCALAR={SCALARS[dtype]}", f"-DWIDTH={width}")
        driver.launch(self.path, defines, self.name, device, grid, (across, down), [rows, columns, *ready], cooperative)

    @cached_property
    def path(self) -> Path:
        return Path(self.beside).with_name("kernels.cu")


def common_device(first: Tensor, *others: Tensor | None) -> torch.device:
    device = first.device
    for other in others:
        if other is not None and other.device != device:
            raise ValueError(f"all tensors must be on one device, but there are {device} and {other.device}")
    return device
