"""Validation shared by the public functions. Kernels trust what has passed here."""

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


def check_points(pos: Tensor, batch: Tensor | None = None) -> Tensor:
    """Raise unless pos is (N, 3) and finite, and batch is (N,), sorted and not negative.

    Returns:
        batch as (N,) int64; zeros if it is None.
    """
    check_features("pos", pos, None, 3)
    # A finite sum proves it quickly; only an overflow needs the closer look.
    if not pos.sum().isfinite() and (bad := int((~pos.isfinite()).any(1).sum())):
        raise ValueError(f"pos has {bad} points with a NaN or infinite coordinate; filter them out first")
    if batch is None:
        return torch.zeros(len(pos), dtype=torch.int64, device=pos.device)
    check_shape("batch", batch, len(pos))
    check_index("batch", batch, 0, 2**31)
    check_sorted("batch", batch)
    return batch.long()
