"""Edge convolution, the layer of DGCNN (Wang et al., 2019)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import MLP, cast_like
from pv_models.layers.geometry import Geometry
from pv_models.layers.neighbours import add_rows, check_neighbours, nearest
from pv_models.layers.pieces import pool_in_pieces
from pv_ops.profiling import reports


class EdgeConv(nn.Module):
    """The maximum of an MLP on [f_i, f_j - f_i], over each point's k nearest in feature space, itself included.

    Example:
        >>> EdgeConv(4, (16, 32))(torch.rand(100, 3), torch.rand(100, 4)).shape
        torch.Size([100, 32])
    """

    def __init__(self, in_channels: int, widths: Sequence[int], k: int = 20) -> None:
        super().__init__()
        if not widths or min(in_channels, k, *widths) < 1:
            raise ValueError("EdgeConv needs at least one width; they, in_channels and k must be positive")
        check_neighbours(k)
        self.in_channels, self.out_channels, self.k = in_channels, widths[-1], k
        self.mlp = MLP(2 * in_channels, widths)

    def forward(
        self,
        pos: Tensor,
        feat: Tensor,
        batch: Tensor | None = None,
        geometry: Geometry | None = None,
        *,
        space: Tensor | None = None,
    ) -> Tensor:
        """(N, Cout). Neighbours are sought in space (N, D) if it is given, such as pos, and else in feat."""
        geometry = geometry or Geometry(pos, batch)
        pv_ops.check_features("feat", feat, len(geometry.pos), self.in_channels)
        ends = _ends(feat if space is None else space, geometry.batch, self.k)
        first, *rest = self.mlp

        # The first layer is linear, so each point has one share as a centre and one as a neighbour.
        # Their sum is a small difference of large numbers, and is never rounded to bfloat16.
        weight, bias, _ = first.operands()
        own, other = weight.chunk(2)
        both = torch.cat([own - other, other], 1), torch.cat([bias, torch.zeros_like(bias)])
        shares = pv_ops.linear(cast_like(feat, weight), *both).view(2 * len(feat), len(bias))

        def describe(rows: slice) -> Tensor:
            out = first.finish(add_rows(shares, ends[rows]))
            if rest and not first.takes_statistics:
                F.leaky_relu_(out, first.slope)
            for layer in rest:
                out = layer(out)
            return out

        offsets = torch.arange(0, len(ends) + 1, self.k, device=feat.device)
        out = pool_in_pieces(describe, offsets, len(ends), self.mlp.piece(feat))
        return out if rest or first.takes_statistics else F.leaky_relu(out, first.slope)

    def extra_repr(self) -> str:
        return f"k={self.k}"


@reports("irregular")
def _ends(space: Tensor, batch: Tensor, k: int) -> Tensor:
    """(N * k, 2): the two shares of each edge."""
    index = nearest(space, batch, space, batch, k)
    centre = torch.arange(len(index), dtype=index.dtype, device=index.device)[:, None].expand_as(index)
    return torch.stack([2 * centre, 2 * index + 1], 2).flatten(0, 1)
