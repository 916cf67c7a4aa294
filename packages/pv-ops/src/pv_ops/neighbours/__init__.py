"""Exact neighbour searches within each cloud of a batch, and interpolation from the neighbours."""

from numbers import Real

import torch
from torch import Tensor

from pv_ops._checks import check_features, whole_number
from pv_ops._dispatch import Backend, geometry, load_backend
from pv_ops.gather import weighted_gather
from pv_ops.neighbours.clouds import pair


@geometry
def knn(
    pos: Tensor,
    query: Tensor,
    k: int,
    *,
    batch: Tensor | None = None,
    query_batch: Tensor | None = None,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor]:
    """The k nearest points to each query, within its cloud. A query that is one of the points finds itself.

    Args:
        pos: (N, D) finite floats: positions, or features. Above D = 3 every pair within a cloud is measured.
        query: (M, D) finite floats.
        batch, query_batch: (N,) and (M,) sorted cloud numbers; one cloud by default. Give both or neither,
            except that batch serves for both if query is the same tensor as pos.

    Returns:
        index: (M, k) int64 rows of pos, nearest first, ties to the lower row. -1 once the cloud runs out.
        distance: (M, k) Euclidean, without gradient; inf beside -1. Computed in float64 if pos or query is,
            else in float32. Both outputs have the same bits on every run and thread count.

    Example:
        >>> pos = torch.tensor([[0.0, 0.0, 0.0], [3.0, 4.0, 0.0]])
        >>> [out.tolist() for out in knn(pos, pos[1:], 3)]
        [[[1, 0, -1]], [[0.0, 5.0, inf]]]
    """
    k = whole_number("k", k, 1)
    points, queries = pair(pos, query, batch, query_batch, axes=None)
    return load_backend(__name__, backend, points.pos, doubles=True).knn(points, queries, k)


@geometry
def radius_search(
    pos: Tensor,
    query: Tensor,
    radius: float,
    k: int,
    *,
    batch: Tensor | None = None,
    query_batch: Tensor | None = None,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor]:
    """The nearest k points that are strictly within `radius` of each query.

    Arguments and results are those of `knn`, with D = 3. Spare slots hold -1 and inf.

    Example:
        >>> pos = torch.tensor([[0.0, 0.0, 0.0], [3.0, 4.0, 0.0]])
        >>> [out.tolist() for out in radius_search(pos, pos[1:], 5.0, 2)]
        [[[1, -1]], [[0.0, inf]]]
    """
    k = whole_number("k", k, 1)
    points, queries = pair(pos, query, batch, query_batch)
    limit = _squared(radius, points.pos.dtype)
    return load_backend(__name__, backend, points.pos, doubles=True).radius_search(points, queries, limit, k)


@geometry
def ball_query(
    pos: Tensor,
    query: Tensor,
    radius: float,
    k: int,
    *,
    batch: Tensor | None = None,
    query_batch: Tensor | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """The first k points, by row, that are strictly within `radius` of each query, as in PointNet++.

    Arguments are those of `knn`, with D = 3.

    Returns:
        (M, k) int64 rows of pos, the same on every run. Spare slots repeat the first hit. A query without a hit
        gets the first point of its cloud throughout, or -1 if that cloud is empty.

    Example:
        >>> pos = torch.tensor([[9.0, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]])
        >>> ball_query(pos, pos[2:], 2.0, 3).tolist()
        [[1, 2, 1]]
    """
    k = whole_number("k", k, 1)
    points, queries = pair(pos, query, batch, query_batch)
    limit = _squared(radius, points.pos.dtype)
    return load_backend(__name__, backend, points.pos, doubles=True).ball_query(points, queries, limit, k)


@geometry
def interpolation_weights(
    pos: Tensor,
    query: Tensor,
    k: int = 3,
    *,
    batch: Tensor | None = None,
    query_batch: Tensor | None = None,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor]:
    """The table with which `weighted_gather` interpolates from pos to query, as in PointNet++.

    Arguments are those of `knn`.

    Returns:
        index: (M, k) int64, from `knn`.
        weight: (M, k), in proportion to 1 / d^2, with d^2 clamped to [1e-10, 1e10]. A row sums to 1, unless its
            cloud has no points. 0 where index is -1.

    Example:
        >>> pos = torch.tensor([[1.0, 0.0, 0.0], [-1.0, 0.0, 0.0]])
        >>> [out.tolist() for out in interpolation_weights(pos, torch.zeros(1, 3))]
        [[[0, 1, -1]], [[0.5, 0.5, 0.0]]]
    """
    index, distance = knn(pos, query, k, batch=batch, query_batch=query_batch, backend=backend)
    weight = distance.square_().clamp_(1e-10, 1e10).reciprocal_().masked_fill_(index < 0, 0)
    return index, weight.div_(weight.sum(1, keepdim=True).clamp_min_(1e-20))


def interpolate(
    feat: Tensor,
    pos: Tensor,
    query: Tensor,
    k: int = 3,
    *,
    batch: Tensor | None = None,
    query_batch: Tensor | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """Carry features from pos to query, with the weights of `interpolation_weights`.

    Args:
        feat: (N, C) float. Receives gradients, which the positions do not.

    Returns:
        (M, C), dtype of feat. 0 for the queries of a cloud without points.

    Example:
        >>> pos = torch.tensor([[1.0, 0.0, 0.0], [-1.0, 0.0, 0.0]])
        >>> interpolate(torch.tensor([[2.0], [6.0]]), pos, torch.zeros(1, 3)).tolist()
        [[4.0]]
    """
    check_features("pos", pos, None, None)
    check_features("feat", feat, len(pos), None)
    index, weight = interpolation_weights(pos, query, k, batch=batch, query_batch=query_batch, backend=backend)
    return weighted_gather(feat, index, weight, check=False, backend=backend)


def _squared(radius: float, dtype: torch.dtype) -> float:
    """The square of the radius, rounded as the distances are."""
    if not isinstance(radius, Real):
        raise TypeError(f"radius must be a number, not {type(radius).__name__}")
    if not radius > 0:
        raise ValueError(f"radius must be positive, not {radius}")
    return torch.tensor(float(radius), dtype=dtype, device="cpu").square().item()
