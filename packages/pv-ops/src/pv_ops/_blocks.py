"""What the references share, to work in bounded memory and to sum well on a GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

CPU_VALUES, GPU_VALUES = 2**22, 2**25  # in one temporary
MOST_BLOCKS = 32  # beyond this blocks grow, as the gradient of each may take a pass over a whole input
SHARERS = 16  # rows to a spare row


def budget(like: Tensor) -> int:
    return CPU_VALUES if like.is_cpu else GPU_VALUES


def split(values: int, *tensors: Tensor, dim: int = 0) -> list[tuple[Tensor, ...]]:
    """Cut tensors alike, for work whose largest temporary would otherwise hold this many values."""
    # A compiled graph would hold for one number of blocks only.
    if torch.compiler.is_compiling() or values <= budget(tensors[0]):
        return [tensors]
    count = min(-(-values // budget(tensors[0])), MOST_BLOCKS)
    return list(zip(*(tensor.chunk(count, dim) for tensor in tensors), strict=True))


def join(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim)


def learns(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def is_transformed() -> bool:
    """Whether torch.func or forward-mode gradients are at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def recomputed(function: Callable[..., Tensor], *args: Any) -> Tensor:
    """function(*args), saving only its arguments for the backward pass."""
    if is_transformed() or not any(isinstance(arg, Tensor) and learns(arg) for arg in args):
        return function(*args)
    return checkpoint(function, *args, use_reentrant=False, preserve_rng_state=False)


def summable(tensor: Tensor) -> Tensor:
    """tensor in at least float32."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def widen(feat: Tensor) -> Tensor:
    """feat in the device's widest floats, for long sums and for those whose order a GPU does not fix.

    Float64 adds n float32 terms exactly, and so in any order, if they lie within a factor of 2^29 / n.
    Otherwise the order moves the sum by about 2^-29 of a float32's last bit, which rounding nearly always hides.
    """
    return feat.float() if feat.is_mps else feat.double()


def spare_rows(index: Tensor, rows: int) -> tuple[Tensor, int]:
    """(M, 1) rows past `rows` to stand for the -1s of index (M, K), and how many there are.

    With a single one, a GPU would add to it one entry at a time.
    """
    count = index.shape[0] // SHARERS + 1
    return (torch.arange(index.shape[0], dtype=index.dtype, device=index.device) % count + rows)[:, None], count


def take(padded: Tensor, index: Tensor, spare: Tensor) -> Tensor:
    """(M, K, C): the rows of padded that index (M, K) names, or for -1 the spare one."""
    return padded.index_select(0, index.where(index >= 0, spare).flatten()).view(*index.shape, padded.shape[1])


def activate(out: Tensor, slope: float) -> Tensor:
    """Leaky ReLU in place, so that the result is all that it saves."""
    return out if slope == 1 else F.leaky_relu_(out, slope)
