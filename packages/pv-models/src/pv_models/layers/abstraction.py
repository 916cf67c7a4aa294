"""Set abstraction and feature propagation, the layers of PointNet++ (Qi, Yi, Su and Guibas, 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import MLP
from pv_models.layers.geometry import Geometry
from pv_models.layers.neighbours import check_neighbours
from pv_models.layers.pieces import pool_in_pieces
from pv_models.sizes import Width
from pv_ops.profiling import reports


@dataclass(frozen=True)
class Ball:
    """One scale of a set abstraction."""

    radius: float
    neighbours: int  # the first so many within the radius, by row
    widths: tuple[Width, ...]  # of the MLP on each of them


class Edges(NamedTuple):
    """Each centre's neighbours, listed once, where the published layer repeats the first to fill its slots."""

    point: Tensor  # (E,)
    shift: Tensor  # (E, 3) from the centre to the point
    offsets: Tensor  # (M + 1,) where each centre's edges start


class SetAbstraction(nn.Module):
    """Sample centres, and describe each by the maximum of an MLP over the points in a ball, at one or more scales.

    Outputs, gradients and running statistics equal those of the published layer.

    Example:
        >>> layer = SetAbstraction(4, 16, [Ball(0.2, 8, (16, 32)), Ball(0.4, 16, (16, 32))])
        >>> feat, centres = layer(torch.rand(100, 3), torch.rand(100, 4))
        >>> feat.shape, centres.pos.shape
        (torch.Size([16, 64]), torch.Size([16, 3]))
    """

    def __init__(self, in_channels: int, centres: int, balls: Sequence[Ball]) -> None:
        super().__init__()
        if (
            centres < 1
            or not balls
            or not all(ball.radius > 0 and ball.neighbours > 0 and ball.widths for ball in balls)
        ):
            raise ValueError("set abstraction needs centres, and balls with a radius, neighbours and widths")
        check_neighbours(max(ball.neighbours for ball in balls))
        self.in_channels, self.centres, self.balls = in_channels, centres, tuple(balls)
        self.scales = nn.ModuleList(MLP(3 + in_channels, ball.widths) for ball in balls)
        self.out_channels = sum(ball.widths[-1] for ball in balls)

    def forward(
        self, pos: Tensor, feat: Tensor, batch: Tensor | None = None, geometry: Geometry | None = None
    ) -> tuple[Tensor, Geometry]:
        """The centres' features (M, Cout) and their geometry. A cloud with too few points keeps them all."""
        geometry = geometry or Geometry(pos, batch)
        pv_ops.check_features("feat", feat, len(geometry.pos), self.in_channels)
        scales = [
            _pool(
                cast(MLP, mlp),
                feat,
                geometry.build(_edges, self.centres, ball.radius, ball.neighbours),
                ball.neighbours,
            )
            for mlp, ball in zip(self.scales, self.balls, strict=True)
        ]
        return scales[0] if len(scales) == 1 else torch.cat(scales, 1), geometry.build(_centres, self.centres)

    def extra_repr(self) -> str:
        return f"centres={self.centres}, balls={[(ball.radius, ball.neighbours) for ball in self.balls]}"


class FeaturePropagation(nn.Module):
    """An MLP on coarse features, interpolated from the three nearest centres, and on the points' own features."""

    def __init__(self, coarse_channels: int, skip_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        if not widths:
            raise ValueError("feature propagation needs at least one layer")
        self.coarse_channels, self.mlp = coarse_channels, MLP(coarse_channels + skip_channels, widths)

    def forward(self, coarse: Tensor, centres: Geometry | None, skip: Tensor, geometry: Geometry) -> Tensor:
        """(N, Cout) from coarse (M, C) at the centres, or (B, C) if there are none, and skip (N, C') at the points."""
        first, *rest = self.mlp
        weight, bias, slope = first.operands()
        # Interpolation is linear and its weights sum to 1, so the product can come first, on the fewer rows.
        share = first.product(coarse, weight[: self.coarse_channels], bias)
        group = geometry.batch
        if centres is not None:
            share = pv_ops.weighted_gather(share, *geometry.build(_interpolation, centres), check=False)
            group = torch.arange(len(share), device=share.device)
        feat = first.finish(first.product(skip, weight[self.coarse_channels :], share, group, slope))
        for layer in rest:
            feat = layer(feat)
        return feat


def _pool(mlp: MLP, feat: Tensor, edges: Edges, slots: int) -> Tensor:
    """(M, Cout): the maximum of the MLP on [shift, feat], over each centre's edges."""
    first, *rest = mlp
    weight, bias, slope = first.operands()
    share = first.product(feat, weight[3:], bias)  # a point adds the same to each of its edges
    count, total = None, slots * (len(edges.offsets) - 1)
    if any(layer.takes_statistics for layer in mlp):
        starts = edges.offsets[:-1]
        count = starts.new_ones(len(edges.point)).index_add_(0, starts, slots - edges.offsets.diff())

    def describe(rows: slice) -> Tensor:
        out = first.finish(first.product(edges.shift[rows], weight[:3], share, edges.point[rows], slope), count, total)
        for layer in rest:
            out = layer(out, count=count, rows=total)
        return out

    return pool_in_pieces(describe, edges.offsets, len(edges.point), mlp.piece(feat))


def _centres(geometry: Geometry, count: int) -> Geometry:
    index = pv_ops.furthest_point_sample(geometry.pos, count, batch=geometry.batch)
    pos, batch = geometry.pos[index], geometry.batch[index]
    # As published, a cloud that runs out of distinct points repeats its first.
    copies = pv_ops.knn(pos, pos, 1, batch=batch)[0][:, 0] != torch.arange(len(pos), device=pos.device)
    return Geometry(geometry.pos[geometry.offsets[batch].where(copies, index)], batch)


@reports("irregular")
def _edges(geometry: Geometry, count: int, radius: float, neighbours: int) -> Edges:
    centres = geometry.build(_centres, count)
    table = pv_ops.ball_query(
        geometry.pos, centres.pos, radius, neighbours, batch=geometry.batch, query_batch=centres.batch
    )
    distinct = table != table[:, :1]
    distinct[:, 0] = True
    sizes, point = distinct.sum(1), table.masked_select(distinct)
    shift = geometry.pos.index_select(0, point) - centres.pos.repeat_interleave(sizes, 0, output_size=len(point))
    return Edges(point.int(), shift, F.pad(sizes.cumsum(0), (1, 0)))


def _interpolation(geometry: Geometry, centres: Geometry) -> tuple[Tensor, Tensor]:
    return pv_ops.interpolation_weights(centres.pos, geometry.pos, batch=centres.batch, query_batch=geometry.batch)
