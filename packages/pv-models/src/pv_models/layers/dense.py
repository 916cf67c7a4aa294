"""Weights followed by batch norm and an activation, which `optimize` folds into one step."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pv_ops
from pv_models.layers.pieces import piece_rows, pool_in_pieces


def cast_like(feat: Tensor, weight: Tensor) -> Tensor:
    """feat in the dtype of weight, unless CUDA autocast is choosing."""
    if feat.dtype == weight.dtype or (not feat.is_cpu and torch.is_autocast_enabled("cuda")):
        return feat
    return feat.to(weight.dtype)


def draw_normal(weight: Tensor, variance: float) -> Tensor:
    """In place. Loading builds networks on the meta device, where torch would import its compiler for this."""
    return weight if weight.is_meta else nn.init.normal_(weight, std=variance**0.5)


class RowNorm(nn.BatchNorm1d):
    """Batch norm with its activation, over rows that may each stand for many. One row is enough to train on."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def forward(
        self, input: Tensor, slope: float = 1.0, count: Tensor | None = None, rows: int | None = None
    ) -> Tensor:
        """`rows` is the sum of count, if known, which saves reading it from the device."""
        if not self.training or len(input) == 0:
            out = F.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
            return out if slope == 1 else F.leaky_relu_(out, slope)
        out, mean, var = pv_ops.batch_norm(input, self.weight, self.bias, count, eps=self.eps, slope=slope)
        rows = len(input) if count is None else rows or int(count.sum())
        self.num_batches_tracked += 1
        momentum = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean.to(self.running_mean), momentum)
        if rows > 1:
            self.running_var.lerp_(var.to(self.running_var) * (rows / (rows - 1)), momentum)
        return out


class Dropout(nn.Dropout):
    """Dropout on rows (N, C), several times faster than torch's on the CPU, and without a stored mask."""

    def forward(self, input: Tensor) -> Tensor:
        return pv_ops.dropout(input, self.p) if self.training else input


class Affine(nn.Module):
    """The parameters of a linear map of any shape (..., Cout), with optional batch norm, then leaky ReLU."""

    bias: Any  # a parameter, or None

    def __init__(self, shape: tuple[int, ...], slope: float, eps: float | None, bias: bool = True) -> None:
        super().__init__()
        bound = math.prod(shape[:-1]) ** -0.5  # as nn.Linear and nn.Conv3d start
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(shape[-1]).uniform_(-bound, bound)) if bias else None
        self.norm = None if eps is None else RowNorm(shape[-1], eps)
        self.slope = slope
        self.precision: pv_ops.Precision = "float32"

    @property
    def takes_statistics(self) -> bool:
        return self.norm is not None and self.norm.training

    def operands(self) -> tuple[Tensor, Tensor, float]:
        """Weight, bias and slope for the product. It does the whole layer's work, unless `takes_statistics`."""
        norm, bias = self.norm, self.weight.new_zeros(self.weight.shape[-1]) if self.bias is None else self.bias
        if norm is None:
            return self.weight, bias, self.slope
        if norm.training:
            return self.weight, bias, 1.0
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        return self.weight * scale, (bias - norm.running_mean) * scale + norm.bias, self.slope

    def finish(self, out: Tensor, count: Tensor | None = None, rows: int | None = None) -> Tensor:
        if self.norm is None or not self.norm.training:
            return out
        return self.norm(cast_like(out, self.weight), self.slope, count, rows)

    @torch.no_grad()
    def fold(self) -> None:
        """Move the norm, which must be in eval mode, into weight and bias for good."""
        if self.norm is None or not isinstance(self.weight, nn.Parameter):  # a parametrization computes it
            return
        # New parameters, as another layer may share the old ones.
        self.weight, self.bias = (nn.Parameter(part, requires_grad=False) for part in self.operands()[:2])
        del self.norm  # otherwise `load_state_dict` would accept unfolded weights, and drop their norm
        self.norm = None

    def extra_repr(self) -> str:
        return f"{tuple(self.weight.shape)}, slope={self.slope}"


class Dense(Affine):
    """Linear, batch norm and leaky ReLU on every row: one layer of a shared MLP. With `last`, only the linear map."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        last: bool = False,
        bias: bool = True,
        norm: bool = True,
        slope: float = 0.0,
    ) -> None:
        super().__init__((in_channels, out_channels), 1.0 if last else slope, 1e-5 if norm and not last else None, bias)

    def forward(
        self,
        feat: Tensor | Sequence[Tensor],
        cloud: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        alone: bool = False,
        check: bool = True,
        count: Tensor | None = None,
        rows: int | None = None,
    ) -> Tensor:
        """Map feat (N, C), or several that act as if joined along the channels.

        cloud (B, C) supplies the last input channels, the same for all points of a cloud in batch (N,).
        It becomes a bias per cloud, and is never repeated for each point. While it is not yet known,
        `alone` gives feat's share of the product, to which `cloud_bias` and the activation remain to be applied.
        `check=False` skips the range check of batch. count (N,) and its sum, `rows`, are as in `RowNorm`.
        """
        weight, bias, slope = self.operands()
        feats = [feat] if isinstance(feat, Tensor) else feat
        if alone:
            return self.product(feats, weight[: sum(part.shape[1] for part in feats)])
        if cloud is not None:
            weight, bias = weight[: len(weight) - cloud.shape[1]], cloud_bias(cloud, weight, bias)
        return self.finish(self.product(feats, weight, bias, batch, slope, check), count, rows)

    def product(
        self,
        feat: Tensor | Sequence[Tensor],
        weight: Tensor,
        bias: Tensor | None = None,
        group: Tensor | None = None,
        slope: float = 1.0,
        check: bool = False,
    ) -> Tensor:
        """`pv_ops.linear` in this layer's dtype and precision, for some rows of the weight from `operands`."""
        feats = [cast_like(part, weight) for part in ([feat] if isinstance(feat, Tensor) else feat)]
        return pv_ops.linear(feats, weight, bias, group=group, slope=slope, precision=self.precision, check=check)


class MLP(nn.Module):
    """`Dense` layers of the given widths, one after another."""

    def __init__(self, in_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.out_channels = (in_channels, *widths)[-1]
        for number, layer in enumerate(map(Dense, (in_channels, *widths), widths)):
            self.add_module(str(number), layer)

    def __iter__(self) -> Iterator[Dense]:
        return iter(self._modules.values())  # type: ignore[arg-type]

    def __getitem__(self, number: int) -> Dense:
        return list(self)[number]

    @property
    def folded(self) -> bool:
        """Whether `optimize` has been here, so that rows may be given in pieces."""
        return all(isinstance(layer, Dense) and layer.norm is None for layer in self)

    def forward(self, feat: Tensor) -> Tensor:
        for layer in self:
            feat = layer(feat)
        return feat

    def pooled(self, feat: Tensor, offsets: Tensor) -> Tensor:
        """(B, Cout): the maximum of the output over each run of rows."""
        return pool_in_pieces(lambda rows: self(feat[rows]), offsets, len(feat), self.piece(feat))

    def piece(self, like: Tensor) -> int | None:
        """How many rows to give it at a time, on the device of `like`. None for all."""
        return piece_rows(like, 4 * self.out_channels) if self.folded else None


def cloud_bias(cloud: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(B, Cout): the bias, plus what cloud (B, C) adds through the last rows of a `Dense` layer's weight."""
    return pv_ops.linear(cast_like(cloud, weight), weight[len(weight) - cloud.shape[1] :], bias)
