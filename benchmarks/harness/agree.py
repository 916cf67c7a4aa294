"""A time counts only if the answer is right."""

import dataclasses

import torch


def check_close(name, got, want, tolerance=1e-4, share=1.0):
    """Raise unless `share` of the values lie within `tolerance` of the largest one wanted; integers must be equal.

    Tuples and dataclasses are compared field by field.
    """
    if dataclasses.is_dataclass(want):
        got, want = (tuple(getattr(side, field.name) for field in dataclasses.fields(want)) for side in (got, want))
    if isinstance(want, tuple | list):
        for part, wanted in zip(got, want, strict=True):
            check_close(name, part, wanted, tolerance, share)
        return
    got, want = torch.as_tensor(got), torch.as_tensor(want)
    assert got.shape == want.shape, f"{name} gives the shape {tuple(got.shape)} instead of {tuple(want.shape)}"
    close = got == want
    if want.is_floating_point():
        close |= (got - want).abs() <= tolerance * want.nan_to_num(0, 0, 0).abs().max()
    right = int(close.sum())
    assert right >= share * close.numel(), (
        f"{name} is wrong in {close.numel() - right:,} of {close.numel():,} values, "
        f"by up to {(got - want)[~close].abs().max():.3g} where the largest is {want.abs().max():.3g}"
    )
