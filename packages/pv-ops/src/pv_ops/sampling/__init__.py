"""Choose some of each cloud's points."""

import torch
from torch import Tensor

from pv_ops._checks import check_index, check_shape, whole_number
from pv_ops._dispatch import Backend, geometry, load_backend
from pv_ops.neighbours.clouds import as_clouds, count_clouds


@geometry
def furthest_point_sample(
    pos: Tensor, count: int | Tensor, *, batch: Tensor | None = None, backend: Backend = "auto"
) -> Tensor:
    """From each cloud take its first point, then again and again the point furthest from those taken. Exact.

    Ties go to the lower row. No row is taken twice: copies of points already taken come last, and a cloud of
    fewer than `count` points gives all that it has.

    Args:
        pos: (N, 3) finite floats. Distances are computed in float64 if it is, else in float32.
        count: How many from each cloud; one number, or (B,) integers. May be 0.
        batch: (N,) sorted cloud numbers; one cloud by default.

    Returns:
        Flat int64 rows of pos, cloud after cloud, in the order taken. `batch[index]` is their batch.
        The same on every run and thread count.

    Example:
        >>> pos = torch.tensor([[0.0, 0.0, 0.0], [1.0, 0.0, 0.0], [5.0, 0.0, 0.0], [3.0, 0.0, 0.0]])
        >>> furthest_point_sample(pos, 3).tolist()
        [0, 2, 3]
    """
    clouds = count_clouds("pos", pos, "batch", batch, 3)
    if isinstance(count, Tensor) and count.ndim:
        check_shape("count", count, 1 if batch is None else None)
        check_index("count", count, 0, 2**63)
        if len(count) < clouds and len(pos):
            raise ValueError(f"count has {len(count)} entries but batch has {clouds} clouds")
        counts = count.to(pos.device)
    else:
        counts = torch.full((clouds,), min(whole_number("count", count, 0), len(pos)), device=pos.device)
    points = as_clouds(pos, batch, len(counts), pos.dtype)
    counts = counts.minimum(points.offsets.diff())
    return load_backend(__name__, backend, points.pos, doubles=True).furthest_point_sample(points, counts)
