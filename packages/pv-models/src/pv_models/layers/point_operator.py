"""The point operator of PIDS (Zhang, Ma, Yan, Li and Chen, 2023): an inverted residual block on kernel points."""

import torch
from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import Dense, cast_like, draw_normal
from pv_models.layers.geometry import Geometry
from pv_models.layers.kpconv import KernelLayer


class Depthwise(KernelLayer):
    """One weight for each kernel point and channel. The second order adds a gate, which reads the local density."""

    def __init__(self, channels: int, radius: float, kernel: int, order: int, neighbours: int) -> None:
        super().__init__((kernel, channels), radius, neighbours, 0.0)
        if order not in (1, 2):
            raise ValueError(f"order must be 1 or 2, not {order}")
        draw_normal(self.weight, 1 / kernel)
        layers = torch.zeros(2, kernel + 1, kernel)
        layers[:, :-1] = draw_normal(torch.empty(2, kernel, kernel), 1 / kernel)
        self.gate = nn.Parameter(layers) if order == 2 else None

    def forward(self, feat: Tensor, geometry: Geometry, target: Geometry | None = None) -> Tensor:
        near, (weight, bias, slope) = self.near(geometry, target), self.operands()
        feat = cast_like(feat, weight)
        return self.finish(
            pv_ops.kernel_depthwise(feat, near, *self.kernel(), weight, bias, gate=self.gate, slope=slope)
        )


class PointOperator(nn.Module):
    """Expand the channels, combine neighbours depthwise, and project. It is called as `KPConv` is.

    The input is added if it has the output's width and there is no target. In training, each point then skips the
    operator with the probability `drop_connect`.

    Example:
        >>> PointOperator(4, 16, radius=0.2, kernel=13, order=2)(torch.rand(100, 3), torch.rand(100, 4)).shape
        torch.Size([100, 16])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        radius: float = 0.1,
        kernel: int = 7,
        expansion: float = 3,
        order: int = 1,
        neighbours: int = 32,
        drop_connect: float = 0.0,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, inner = in_channels, out_channels, int(in_channels * expansion)
        if min(inner, in_channels, out_channels) < 1:
            raise ValueError("channels and expansion must be positive")
        self.expand = None if expansion == 1 else _linear(in_channels, inner, 0.0)
        self.depthwise = Depthwise(inner, radius, kernel, order, neighbours)
        self.project, self.drop = _linear(inner, out_channels, 1.0), nn.Dropout(drop_connect)

    def forward(
        self,
        pos: Tensor,
        feat: Tensor,
        batch: Tensor | None = None,
        geometry: Geometry | None = None,
        *,
        target: Geometry | None = None,
    ) -> Tensor:
        geometry = geometry or Geometry(pos, batch)
        pv_ops.check_features("feat", feat, len(geometry.pos), self.in_channels)
        out = self.project(self.depthwise(self.expand(feat) if self.expand else feat, geometry, target))
        if target is not None or self.in_channels != self.out_channels:
            return out
        if self.drop.training and self.drop.p:
            out = out * self.drop(out.new_ones(len(out), 1))
        return out.add_(feat)


def _linear(in_channels: int, out_channels: int, slope: float) -> Dense:
    layer = Dense(in_channels, out_channels, bias=False, slope=slope)
    draw_normal(layer.weight, 1 / out_channels)
    return layer
