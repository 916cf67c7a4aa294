"""X-Conv, the layer of PointCNN (Li, Bu, Sun, Wu, Di and Chen, 2018)."""

from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import cast_like
from pv_models.layers.elu import EluChain, EluColumns, EluDense, glorot
from pv_models.layers.geometry import Geometry
from pv_models.layers.neighbours import check_neighbours, neighbourhoods, take
from pv_models.layers.pieces import in_pieces, piece_for
from pv_ops.profiling import reports


class XConv(nn.Module):
    """Mix each point's k neighbours by a matrix X that is learned from their offsets, then convolve across them.

    Args:
        in_channels: may be 0.
        dilation: the neighbours are every so many of the nearest.
        lifted: how many channels an offset becomes, to join its point's features. A quarter of Cout by default.
        multiplier: how many depthwise filters each channel has.

    Example:
        >>> import torch
        >>> XConv(4, 32, k=8, dilation=2)(torch.rand(100, 3), torch.rand(100, 4)).shape
        torch.Size([100, 32])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        k: int = 8,
        dilation: int = 1,
        *,
        lifted: int | None = None,
        multiplier: int = 1,
    ) -> None:
        super().__init__()
        lifted = max(out_channels // 4, 1) if lifted is None else lifted
        if min(in_channels + 1, out_channels, k, dilation, lifted, multiplier) < 1:
            raise ValueError("in_channels must not be negative, and the other sizes must be positive")
        check_neighbours(k * dilation)
        self.in_channels, self.k, self.dilation = in_channels, k, dilation
        self.lift = EluChain.of(3, lifted, lifted)
        self.transform = EluChain(EluDense(3 * k, k * k), EluColumns(k), EluColumns(k, elu=False))
        # The lifted offsets and the features are never joined, so each has its own filters.
        fans = k * (lifted + in_channels + multiplier)
        self.depthwise = nn.ParameterList(glorot(k, multiplier, c, fans=fans) for c in (lifted, in_channels) if c)
        self.pointwise = EluDense(multiplier * (lifted + in_channels), out_channels)

    def forward(
        self,
        pos: Tensor,
        feat: Tensor,
        batch: Tensor | None = None,
        geometry: Geometry | None = None,
        *,
        target: Geometry | None = None,
    ) -> Tensor:
        """(N, Cout) at the points themselves, or (M, Cout) at those of `target`, in the same clouds."""
        geometry = geometry or Geometry(pos, batch)
        pv_ops.check_features("feat", feat, len(geometry.pos), self.in_channels)
        index, offsets = neighbourhoods(geometry, target or geometry, self.k, self.dilation)
        feat, offsets = (cast_like(part, self.pointwise.weight) for part in (feat, offsets))

        def convolve(rows: slice) -> Tensor:
            mixing = self._mixing(offsets[rows])
            parts = [self.lift(offsets[rows].flatten(0, 1)).unflatten(0, (-1, self.k))]
            parts += [take(feat, index[rows])] if self.in_channels else []
            filters = (self._filters(mixing, weight) for weight in self.depthwise)
            pairs = zip(filters, parts, strict=True)
            return self.pointwise([(taps * part[:, :, None]).sum(1).flatten(1) for taps, part in pairs])

        piece = piece_for(self, feat, self.k * len(self.pointwise.weight))
        return in_pieces(convolve, len(index), piece)

    @reports("dynamic")
    def _mixing(self, offsets: Tensor) -> Tensor:
        """(M * k, k): each X, transposed."""
        return self.transform(offsets.flatten(1)).unflatten(1, (self.k, self.k)).mT.flatten(0, 1)

    @reports("dynamic")
    def _filters(self, mixing: Tensor, weight: Tensor) -> Tensor:
        """(M, k, multiplier, C). Applying X to the filters, not to the features, makes one product of M small ones."""
        filters = pv_ops.linear(mixing, weight.flatten(1), precision=self.pointwise.precision)
        return filters.view(len(mixing) // self.k, *weight.shape)

    def extra_repr(self) -> str:
        return f"k={self.k}, dilation={self.dilation}"
