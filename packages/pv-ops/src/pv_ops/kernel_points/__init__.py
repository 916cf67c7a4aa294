"""Sums over neighbours, weighted by how near each lies to a few kernel points (Thomas et al., 2019)."""

import math
from copy import copy

import torch
from torch import Tensor

from pv_ops._blocks import learns, summable
from pv_ops._checks import as_index, check_features, check_shape, check_slope
from pv_ops._dispatch import Backend, choose
from pv_ops.kernel_points import _ops, reference
from pv_ops.profiling import reports

MAX_KERNEL_POINTS = 16


class Neighbours:
    """The neighbours of M queries among N points. Layers that share one also share the table for its gradients.

    Args:
        pos, query: (N, 3) and (M, 3). They receive no gradient.
        index: (M, H) integers in [0, N), or -1 for no neighbour, as `radius_search` gives them.
        check: False skips the range check, for an index known to be right.
    """

    def __init__(self, pos: Tensor, query: Tensor, index: Tensor, *, check: bool = True) -> None:
        check_features("pos", pos, None, 3)
        check_features("query", query, None, 3)
        check_shape("index", index, query.shape[0], None)
        self.pos, self.query = summable(pos.detach()), summable(query.detach())
        self.index = as_index("index", index, -1, pos.shape[0], check)
        self._users: tuple[Tensor, Tensor] | None = None

    def __getitem__(self, queries: slice) -> "Neighbours":
        if queries.indices(len(self.index)) == (0, len(self.index), 1):
            return self
        part = copy(self)
        part.query, part.index, part._users = self.query[queries], self.index[queries], None
        return part

    def users(self, backend: Backend) -> tuple[Tensor, Tensor]:
        """The table that the kernels' gradients need."""
        if self._users is None:
            self._users = _ops.users(self.index, self.pos.shape[0], backend)
        return self._users


@reports("dynamic")
def kernel_sum(
    feat: Tensor, neighbours: Neighbours, points: Tensor, extent: float, *, backend: Backend = "auto"
) -> Tensor:
    """out[m, k] = sum over the neighbours n of query m of h * feat[n]. A linear map of this is KPConv.

    The influence is h = max(0, 1 - |pos[n] - query[m] - points[k]| / extent).

    Args:
        feat: (N, C) float. Receives gradients.
        points: (K, 3), at most 16. They receive no gradient.

    Returns:
        (M, K, C), dtype of feat. The kernels give the same bits on every run and thread count.

    Example:
        >>> pos = torch.tensor([[0.0, 0, 0], [0.75, 0, 0]])
        >>> near, points = Neighbours(pos, pos[:1], torch.tensor([[0, 1]])), torch.tensor([[0.0, 0, 0], [1, 0, 0]])
        >>> kernel_sum(torch.tensor([[1.0], [8.0]]), near, points, 1.0).tolist()
        [[[3.0], [6.0]]]
    """
    where = _check(feat, neighbours, points, extent)
    if (backend := choose(backend, feat, *where[:3])) == "reference":
        return reference.kernel_sum(feat, *where)
    users, starts = neighbours.users(backend) if learns(feat) else (None, None)
    return _ops.kernel_sum(feat, *where, users, starts, backend)


@reports("dynamic")
def kernel_depthwise(
    feat: Tensor,
    neighbours: Neighbours,
    points: Tensor,
    extent: float,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    gate: Tensor | None = None,
    slope: float = 1.0,
    backend: Backend = "auto",
) -> Tensor:
    """leaky_relu(bias + sum over k of g[m, k] * weight[k] * `kernel_sum`[m, k], slope), without storing those sums.

    g is 1, or with a gate (1 + sigmoid(relu(d @ W1 + b1) @ W2 + b2)) / 2, as in PIDS (Zhang et al., 2023). There
    d[m, k] is the sum of kernel point k's influences, divided by the H columns of the index.

    Args:
        weight, bias: (K, C) and (C,). They, feat and gate receive gradients.
        gate: (2, K + 1, K): W1 above b1, and W2 above b2.
        slope: of the activation below zero, from 0 (ReLU) to 1 (none).

    Returns:
        (M, C), otherwise as `kernel_sum`.

    Example:
        >>> pos = torch.tensor([[0.0, 0, 0], [0.75, 0, 0]])
        >>> near, points = Neighbours(pos, pos[:1], torch.tensor([[0, 1]])), torch.tensor([[0.0, 0, 0], [1, 0, 0]])
        >>> feat, weight = torch.tensor([[1.0], [8.0]]), torch.tensor([[2.0], [1.0]])
        >>> kernel_depthwise(feat, near, points, 1.0, weight, gate=torch.zeros(2, 3, 2)).tolist()
        [[9.0]]
    """
    where, size = _check(feat, neighbours, points, extent), points.shape[0]
    check_features("weight", weight, size, feat.shape[1])
    bias = weight.new_zeros(feat.shape[1]) if bias is None else bias
    check_features("bias", bias, feat.shape[1])
    if gate is not None:
        check_features("gate", gate, 2, size + 1, size)
    check_slope(slope)
    if (backend := choose(backend, feat, weight, bias, gate, *where[:3])) == "reference":
        return reference.kernel_depthwise(feat, weight, bias, gate, slope, *where)
    wanted = any(tensor is not None and learns(tensor) for tensor in (feat, weight, bias, gate))
    users, starts = neighbours.users(backend) if wanted else (None, None)
    weight, bias, gate = weight.float(), bias.float(), None if gate is None else gate.float()
    return _ops.kernel_depthwise(feat, weight, bias, gate, float(slope), *where, users, starts, backend)[0]


def _check(
    feat: Tensor, neighbours: Neighbours, points: Tensor, extent: float
) -> tuple[Tensor, Tensor, Tensor, Tensor, float]:
    """What decides the influences, as backends take it."""
    if not isinstance(neighbours, Neighbours):
        raise TypeError(f"neighbours must be pv_ops.Neighbours(pos, query, index), not {type(neighbours).__name__}")
    check_features("feat", feat, neighbours.pos.shape[0], None)
    check_features("points", points, None, 3)
    if not 0 < points.shape[0] <= MAX_KERNEL_POINTS:
        raise ValueError(f"points must hold 1 to {MAX_KERNEL_POINTS} kernel points, not {points.shape[0]}")
    if not 0 < extent < math.inf:
        raise ValueError(f"extent must be positive and finite, not {extent}")
    points = points.detach().to(torch.promote_types(neighbours.pos.dtype, neighbours.query.dtype))
    return neighbours.pos, neighbours.query, neighbours.index, points, float(extent)
