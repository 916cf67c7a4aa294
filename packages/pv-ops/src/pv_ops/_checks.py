"""Validation shared by the public functions. Kernels trust what has passed here."""

import math
import operator

import torch
from torch import Tensor

from pv_ops._dispatch import register


def check_shape(name: str, tensor: Tensor, *shape: int | None) -> None:
    """None stands for any size."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch tensor, not {type(tensor).__name__}")
    actual = tensor.shape
    fits = len(actual) == len(shape)
    for n, m in zip(shape, actual, strict=False):
        fits = fits and (n is None or n == m)
    if not fits:
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        raise ValueError(f"{name} must have shape ({wanted}), not {tuple(actual)}")


def check_features(name: str, tensor: Tensor, *shape: int | None) -> None:
    """Raise unless tensor holds floats in this shape, where None stands for any size."""
    check_shape(name, tensor, *shape)
    if not tensor.is_floating_point():
        raise TypeError(f"{name} must be floating point, not {tensor.dtype}")


def check_index(name: str, index: Tensor, low: int, high: int) -> None:
    if index.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be int32 or int64, not {index.dtype}")
    if index.numel():
        least, most = map(int, index.aminmax())
        if least < low or most >= high:
            raise ValueError(f"{name} must lie in [{low}, {high}), but runs from {least} to {most}")


def check_sorted(name: str, index: Tensor) -> None:
    if (index[1:] < index[:-1]).any():
        raise ValueError(f"{name} must be sorted, with each cloud's points together")


def _check_values(index: Tensor, name: str, low: int, high: int, ordered: bool) -> Tensor:
    check_index(name, index, low, high)
    if ordered:
        check_sorted(name, index)
    return index


def checked_index(index: Tensor, name: str, low: int, high: int, ordered: bool) -> Tensor:
    return torch.empty_like(index)


# An operator of its own, so that compiled graphs keep the check without breaking at it.
_checked_copy = register(checked_index, lambda *args: _check_values(*args).clone())


def as_index(name: str, index: Tensor, low: int, high: int, check: bool, ordered: bool = False) -> Tensor:
    """index as int32. If `check`, it must lie in [low, high), and be sorted if `ordered`."""
    if check:
        index = (_checked_copy if torch.compiler.is_compiling() else _check_values)(index, name, low, high, ordered)
    return index if index.dtype == torch.int32 else index.int()


def whole_number(name: str, value: int | Tensor, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be {f'at least {least}' if value < least else f'at most {most}'}, not {value}")
    return operator.index(value)


def check_finite(name: str, pos: Tensor) -> None:
    # A finite sum proves it quickly; only an overflow needs the closer look.
    if not math.isfinite(pos.detach().sum()) and (bad := int((~pos.isfinite()).any(1).sum())):
        raise ValueError(f"{name} has {bad} points with a NaN or infinite coordinate; filter them out first")


def as_batch(name: str, batch: Tensor | None, points: Tensor) -> Tensor:
    """(N,) int64, sorted and not negative; zeros for None."""
    if batch is None:
        return torch.zeros(len(points), dtype=torch.int64, device=points.device)
    check_shape(name, batch, len(points))
    if batch.device != points.device:
        raise ValueError(f"{name} is on {batch.device} but its points are on {points.device}")
    check_index(name, batch, 0, 2**31)
    check_sorted(name, batch)
    return batch.long()


def cloud_count(batch: Tensor) -> int:
    """B, for a sorted batch. No points count as one cloud."""
    return int(batch[-1]) + 1 if len(batch) else 1


def check_slope(slope: float) -> None:
    if not 0 <= slope <= 1:
        raise ValueError(f"slope must lie in [0, 1], not {slope}")


def check_points(pos: Tensor, batch: Tensor | None = None) -> Tensor:
    """Raise unless pos is (N, 3) and finite, and batch is (N,), sorted and not negative.

    Returns:
        batch as (N,) int64; zeros if it is None.
    """
    check_features("pos", pos, None, 3)
    check_finite("pos", pos)
    return as_batch("batch", batch, pos)
