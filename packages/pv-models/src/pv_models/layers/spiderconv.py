"""The layer of SpiderCNN (Xu, Fan, Xu, Zeng and Qiao, 2018)."""

from itertools import combinations_with_replacement

import torch
from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import Dense, cast_like
from pv_models.layers.geometry import Geometry
from pv_models.layers.neighbours import check_neighbours, neighbourhoods, take
from pv_models.layers.pieces import in_pieces, piece_for
from pv_ops.profiling import reports

# x, y, z, xx, xy, ..., zzz
TERMS = [axes for degree in (1, 2, 3) for axes in combinations_with_replacement(range(3), degree)]


class SpiderConv(nn.Module):
    """Weigh each of the k nearest points by cubic polynomials of its offset, and map all the products linearly.

    Example:
        >>> SpiderConv(4, 32)(torch.rand(100, 3), torch.rand(100, 4)).shape
        torch.Size([100, 32])
    """

    def __init__(self, in_channels: int, out_channels: int, k: int = 16, polynomials: int = 3) -> None:
        super().__init__()
        if min(in_channels, out_channels, k, polynomials) < 1:
            raise ValueError("channels, k and polynomials must be positive")
        check_neighbours(k)
        self.in_channels, self.k = in_channels, k
        self.taylor = nn.Linear(len(TERMS), polynomials)
        bound = (6 / (1 + polynomials)) ** 0.5  # Glorot's, for each term alone, as published
        nn.init.uniform_(self.taylor.weight, -bound, bound)
        nn.init.zeros_(self.taylor.bias)
        self.mix = Dense(k * polynomials * in_channels, out_channels)

    def forward(
        self, pos: Tensor, feat: Tensor, batch: Tensor | None = None, geometry: Geometry | None = None
    ) -> Tensor:
        """(N, Cout). Layers that are given the same `Geometry` share their neighbours."""
        geometry = geometry or Geometry(pos, batch)
        pv_ops.check_features("feat", feat, len(geometry.pos), self.in_channels)
        index, monomials = geometry.build(_tables, self.k)
        feat, kernel = cast_like(feat, self.mix.weight), self._kernel(monomials)
        piece = piece_for(self, feat, 2 * len(self.mix.weight))
        return in_pieces(lambda rows: self.mix(_weighted(feat, index[rows], kernel[rows])), len(feat), piece)

    @reports("dynamic")
    def _kernel(self, monomials: Tensor) -> Tensor:
        """(N, k, polynomials)."""
        weight, bias = self.taylor.weight, self.taylor.bias[:, None]  # in this order it is many times faster
        return bias.addmm(weight, cast_like(monomials, weight)).T.contiguous().unflatten(0, (-1, self.k))

    def extra_repr(self) -> str:
        return f"k={self.k}"


def _tables(geometry: Geometry, k: int) -> tuple[Tensor, Tensor]:
    index, offsets = neighbourhoods(geometry, geometry, k, 1)
    return index, _monomials(offsets)


@reports("dynamic")
def _monomials(offsets: Tensor) -> Tensor:
    """(19, N * k): the terms of each offset."""
    axes = offsets.flatten(0, 1).T.contiguous()
    terms: dict[tuple[int, ...], Tensor] = {}
    for term in TERMS:
        terms[term] = terms[term[:-1]] * axes[term[-1]] if term[:-1] else axes[term[0]]
    return torch.stack(list(terms.values()))


def _weighted(feat: Tensor, index: Tensor, kernel: Tensor) -> Tensor:
    """(M, k * polynomials * C): each neighbour's features times each of its polynomials."""
    if kernel.requires_grad:
        return _multiply(take(feat, index), kernel).flatten(1)
    index = index[:, :, None].expand_as(kernel).reshape(-1, 1)
    out = pv_ops.weighted_gather(feat, index, kernel.reshape(-1, 1), check=False)
    return out.view(*kernel.shape, feat.shape[1]).flatten(1)


@reports("dynamic")
def _multiply(neighbours: Tensor, kernel: Tensor) -> Tensor:
    return neighbours[:, :, None] * kernel[..., None]
