"""Weights followed by batch norm and an activation, which `optimize` folds into one step."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pv_ops


class RowNorm(nn.BatchNorm1d):
    """Batch norm with its activation, over rows that may each stand for many. One row is enough to train on."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def forward(self, input: Tensor, slope: float = 1.0, count: Tensor | None = None) -> Tensor:
        if not self.training or len(input) == 0:
            out = F.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
            return F.leaky_relu_(out, slope)
        out, mean, var = pv_ops.batch_norm(input, self.weight, self.bias, count, eps=self.eps, slope=slope)
        rows = len(input) if count is None else int(count.sum())
        self.num_batches_tracked += 1
        momentum = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean, momentum)
        if rows > 1:
            self.running_var.lerp_(var * (rows / (rows - 1)), momentum)
        return out


class Affine(nn.Module):
    """The parameters of a linear map of any shape (..., Cout), with optional batch norm, then leaky ReLU."""

    def __init__(self, shape: tuple[int, ...], slope: float, eps: float | None) -> None:
        super().__init__()
        bound = math.prod(shape[:-1]) ** -0.5  # as nn.Linear and nn.Conv3d start
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(shape[-1]).uniform_(-bound, bound))
        self.norm = None if eps is None else RowNorm(shape[-1], eps)
        self.slope = slope

    @property
    def fused_slope(self) -> float:
        """The activation that the product applies itself: none while a norm comes between."""
        return self.slope if self.norm is None else 1.0

    def finish(self, out: Tensor, count: Tensor | None = None) -> Tensor:
        return out if self.norm is None else self.norm(out.to(self.weight.dtype), self.slope, count)

    @torch.no_grad()
    def fold(self) -> None:
        """Move the norm, with its running statistics, into weight and bias."""
        if self.norm is None or not isinstance(self.weight, nn.Parameter):  # a parametrization computes it
            return
        scale = self.norm.weight * (self.norm.running_var + self.norm.eps).rsqrt()
        # New parameters, as another layer may share the old ones.
        self.weight = nn.Parameter(self.weight * scale, requires_grad=False)
        self.bias = nn.Parameter((self.bias - self.norm.running_mean) * scale + self.norm.bias, requires_grad=False)
        del self.norm  # otherwise `load_state_dict` would accept unfolded weights, and drop their norm
        self.norm = None

    def extra_repr(self) -> str:
        return f"{tuple(self.weight.shape)}, slope={self.slope}"


class Dense(Affine):
    """Linear, batch norm and ReLU on every row: one layer of a shared MLP. With `last`, only the linear map."""

    def __init__(self, in_channels: int, out_channels: int, *, last: bool = False) -> None:
        super().__init__((in_channels, out_channels), slope=1.0 if last else 0.0, eps=None if last else 1e-5)

    def forward(
        self, feat: Tensor | Sequence[Tensor], cloud: Tensor | None = None, batch: Tensor | None = None
    ) -> Tensor:
        """Map feat (N, C), or several that act as if joined along the channels.

        cloud (B, C) supplies the last input channels, the same for all points of a cloud in batch (N,).
        It becomes a bias per cloud, and is never repeated for each point.
        """
        weight: Tensor = self.weight
        bias: Tensor = self.bias
        feats = [part.to(weight.dtype) for part in ([feat] if isinstance(feat, Tensor) else feat)]
        if cloud is not None:
            weight, cloud_weight = weight.split([len(weight) - cloud.shape[1], cloud.shape[1]])
            bias = pv_ops.linear(cloud.to(weight.dtype), cloud_weight, bias)
        return self.finish(pv_ops.linear(feats, weight, bias, group=batch, slope=self.fused_slope))
