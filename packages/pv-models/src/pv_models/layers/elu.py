"""PointCNN's layers: a linear map without bias, ELU, and only then batch norm."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import Dense, RowNorm, cast_like


def glorot(*shape: int, fans: int) -> nn.Parameter:
    """`fans` is the sum of those in and out."""
    return nn.Parameter(torch.empty(shape).normal_(0, (2 / fans) ** 0.5))


class Rescale(nn.Module):
    """What a batch norm does in eval mode."""

    def __init__(self, norm: RowNorm) -> None:
        super().__init__()
        self.scale = nn.Buffer((norm.weight * (norm.running_var + norm.eps).rsqrt()).detach())
        self.shift = nn.Buffer((norm.bias - norm.running_mean * self.scale).detach())

    def forward(self, feat: Tensor) -> Tensor:
        return self.shift.addcmul(feat, self.scale)


class EluDense(nn.Module):
    """Linear, ELU and batch norm on every row of feat (N, C), or of several that act as if joined."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.weight = glorot(in_channels, out_channels, fans=in_channels + out_channels)
        self.bias: Tensor | None = None  # until `optimize` folds the norm of the layer before into this one
        self.norm: nn.Module = RowNorm(out_channels, eps=1e-3)
        self.elu = True
        self.precision: pv_ops.Precision = "float32"

    def forward(self, feat: Tensor | Sequence[Tensor]) -> Tensor:
        feats = [cast_like(part, self.weight) for part in ([feat] if isinstance(feat, Tensor) else feat)]
        out = self.product(feats, self.bias)
        return self.norm(cast_like(F.elu_(out) if self.elu else out, self.weight))

    def product(self, feats: list[Tensor], bias: Tensor | None) -> Tensor:
        return pv_ops.linear(feats, self.weight, bias, precision=self.precision)

    def fold(self) -> None:
        """Fix the norm for good, unless an `EluChain` has moved it into the next layer."""
        if isinstance(self.norm, RowNorm):
            self.norm = Rescale(self.norm)

    def extra_repr(self) -> str:
        return f"{tuple(self.weight.shape)}, elu={self.elu}"


class EluColumns(EluDense):
    """The same on rows that hold a K x K matrix. Each column has its own map, and becomes a row."""

    def __init__(self, size: int, *, elu: bool = True) -> None:
        super().__init__(1, size**2)
        self.weight, self.elu = glorot(size, size, size, fans=2 * size**2), elu

    def product(self, feats: list[Tensor], bias: Tensor | None) -> Tensor:
        [feat] = feats
        out = torch.einsum("nab,abc->nbc", feat.unflatten(1, self.weight.shape[:2]), self.weight).flatten(1)
        return out if bias is None else out.add_(bias)


class EluChain(nn.Sequential):
    """`EluDense` layers, perhaps with dropout between and a `Dense` at the end. Each norm folds into the next layer."""

    @classmethod
    def of(cls, *channels: int) -> "EluChain":
        return cls(*map(EluDense, channels, channels[1:]))

    @torch.no_grad()
    def fold(self) -> None:
        for before, layer in pairwise(layer for layer in self if isinstance(layer, EluDense | Dense)):
            if not (isinstance(before.norm, RowNorm) and isinstance(layer.weight, nn.Parameter)):
                continue
            norm = Rescale(before.norm)
            shift = norm.shift[None]
            bias = layer(shift) if isinstance(layer, Dense) else layer.product([shift], layer.bias)
            weight = layer.weight * norm.scale.view(*layer.weight.shape[:-1], 1)
            layer.weight, layer.bias = (nn.Parameter(part, requires_grad=False) for part in (weight, bias[0]))
            before.norm = nn.Identity()
