"""The arguments of searches and samplers, checked and in the form that backends take."""

from typing import NamedTuple

import torch
from torch import Tensor

from pv_ops._checks import as_batch, check_features, check_finite, cloud_count
from pv_ops.segment import batch_offsets

MAX_POINTS = 2**31 - 1  # kernels keep rows in 32 bits


class Clouds(NamedTuple):
    pos: Tensor  # (N, D) float32 or float64, finite and detached
    offsets: Tensor  # (B + 1,) int64


def count_clouds(name: str, pos: Tensor, batch_name: str, batch: Tensor | None, axes: int | None) -> int:
    """Raise unless pos is (N, axes) and finite, and batch fits it."""
    check_features(name, pos, None, axes)
    if len(pos) > MAX_POINTS or not pos.shape[1]:
        raise ValueError(f"{name} must have at most {MAX_POINTS} rows and at least one column, not {tuple(pos.shape)}")
    check_finite(name, pos)
    return 1 if batch is None else cloud_count(as_batch(batch_name, batch, pos))


def as_clouds(pos: Tensor, batch: Tensor | None, clouds: int, dtype: torch.dtype) -> Clouds:
    if batch is None:
        offsets = torch.arange(clouds + 1, device=pos.device).clamp_max(1) * len(pos)
    else:
        offsets = batch_offsets(batch, clouds)
    return Clouds(pos.detach().to(torch.promote_types(dtype, torch.float32)), offsets)


def pair(
    pos: Tensor, query: Tensor, batch: Tensor | None, query_batch: Tensor | None, axes: int | None = 3
) -> tuple[Clouds, Clouds]:
    """Points and queries with one dtype and one number of clouds; the same object twice if they are the same."""
    clouds = count_clouds("pos", pos, "batch", batch, axes)
    if query is pos and (query_batch is None or query_batch is batch):
        points = as_clouds(pos, batch, clouds, pos.dtype)
        return points, points
    if (batch is None) != (query_batch is None):
        raise ValueError("give both batch and query_batch, or neither; batch alone serves only if query is pos itself")
    clouds = max(clouds, count_clouds("query", query, "query_batch", query_batch, pos.shape[1]))
    if query.device != pos.device:
        raise ValueError(f"query is on {query.device} but pos is on {pos.device}")
    dtype = torch.promote_types(pos.dtype, query.dtype)
    return as_clouds(pos, batch, clouds, dtype), as_clouds(query, query_batch, clouds, dtype)
