"""Tables of nearest neighbours in which every slot is filled, and the rows that they name."""

from torch import Tensor

import pv_ops
from pv_models.layers.geometry import Geometry
from pv_ops.profiling import reports

MAX_NEIGHBOURS = 1024


def check_neighbours(count: int) -> None:
    """No weight grows with this count, so a small model file could otherwise ask for any memory."""
    if count > MAX_NEIGHBOURS:
        raise ValueError(f"a layer searches at most {MAX_NEIGHBOURS:,} neighbours of a point, not {count:,}")


@reports("irregular")
def nearest(space: Tensor, batch: Tensor, query: Tensor, query_batch: Tensor, k: int, dilation: int = 1) -> Tensor:
    """(M, k) int32: every `dilation`-th of the nearest rows of space. A cloud that runs out repeats the nearest."""
    index, _ = pv_ops.knn(space, query, (k - 1) * dilation + 1, batch=batch, query_batch=query_batch)
    index = index[:, ::dilation].int()
    return index.where(index >= 0, index[:, :1])


@reports("irregular")
def neighbourhoods(geometry: Geometry, target: Geometry, k: int, dilation: int) -> tuple[Tensor, Tensor]:
    """The geometry's nearest (M, k) to each point of target, and the offsets to them (M, k, 3)."""
    index = nearest(geometry.pos, geometry.batch, target.pos, target.batch, k, dilation)
    if target is not geometry and (index[:, 0] < 0).any():
        raise ValueError("target has points in a cloud that has none to convolve")
    return index, take(geometry.pos, index) - target.pos[:, None]


def take(feat: Tensor, index: Tensor) -> Tensor:
    """(..., C): the rows of feat (N, C) that index (...) names."""
    flat = index.flatten()
    # Copying rows is faster, but its gradient is slower, and on a GPU varies from run to run.
    rows = add_rows(feat, flat[:, None]) if feat.requires_grad else feat.index_select(0, flat)
    return rows.view(*index.shape, feat.shape[1])


def add_rows(feat: Tensor, index: Tensor) -> Tensor:
    """(M, C): the sum of the rows of feat (N, C) that each row of index (M, K) names."""
    return pv_ops.weighted_gather(feat, index, feat.new_ones(index.shape), check=False)
