"""A self-organising map for each cloud, fitted as in SO-Net (Li, Chen and Lee, 2018)."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

import pv_ops
from pv_models.layers.geometry import Geometry
from pv_ops.profiling import reports

RATE, SIGMA = 0.5, 0.4
SCHEDULE = [1.0] * 20 + [1 + step / 30 for step in range(60)]  # what divides both, in each step


def spread(side: int) -> Tensor:
    """(side^2, 3) float64: points spread evenly in the unit ball. Rows of the map follow x, and columns y."""
    number = torch.arange(side**2, dtype=torch.float64) + 0.5
    z, turn = 1 - 2 * number / side**2, number * math.pi * (1 + 5**0.5)  # a Fibonacci spiral on the sphere
    directions = torch.stack([(1 - z**2).sqrt() * turn.cos(), (1 - z**2).sqrt() * turn.sin(), z], 1)
    nodes = directions * (number[:, None] * 2**0.5).frac() ** (1 / 3)
    rows = nodes[nodes[:, 0].argsort()].view(side, side, 3)
    return rows.take_along_dim(rows[..., 1:2].argsort(1), 1).flatten(0, 1)


@reports("irregular")
def fit_map(geometry: Geometry, start: Tensor, schedule: Sequence[float] = SCHEDULE) -> Geometry:
    """The nodes of a square map in each cloud, from those in start (side^2, 3). They get no gradient.

    In each step, the mean of the points nearest to a node pulls that node and its neighbours on the map.
    """
    device, side = geometry.pos.device, math.isqrt(len(start))
    batch = torch.arange(geometry.clouds, device=device).repeat_interleave(len(start))
    places = torch.cartesian_prod(*[torch.arange(side, dtype=torch.float64, device=device)] * 2)
    closeness = (places[:, None] - places).square().sum(2) / (-2 * math.pi * SIGMA**2)

    # A fourth coordinate of 1 counts the points, and has `knn` measure all pairs, which beats a tree on so few nodes.
    # Sums are in float64, as their rounding would otherwise move points between nodes, differently in each batch.
    points = F.pad(geometry.pos.detach(), (0, 1), value=1)
    terms, nodes = points.T.double().contiguous(), F.pad(start.to(places), (0, 1), value=1).repeat(geometry.clouds, 1)
    for divisor in schedule:
        nearest, _ = pv_ops.knn(nodes.to(points.dtype), points, 1, batch=batch, query_batch=geometry.batch)
        sums = terms.new_zeros(4, len(nodes)).scatter_add_(1, nearest.T.expand(4, -1), terms)
        means = (sums / sums[3].clamp_min(1)).view(-1, len(start))
        pull = (means @ (closeness * divisor**2).exp()).view(4, -1).T
        nodes += RATE / divisor * (pull - nodes * pull[:, 3:])
    return Geometry(nodes[:, :3].to(points.dtype).contiguous(), batch)
