"""Rigid kernel point convolution (Thomas et al., 2019), and the residual block of its networks."""

import math
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import Affine, Dense, cast_like
from pv_models.layers.geometry import Geometry
from pv_models.layers.neighbours import check_neighbours
from pv_models.layers.pieces import in_pieces, piece_rows
from pv_models.layers.pyramid import neighbours_within

# In radii: how far a kernel point's influence reaches, its mean distance from the middle, and the noise on it.
EXTENT, SHELL, JITTER = 0.48, 0.66, 0.01
_GOLDEN, _SIGNS = (1 + 5**0.5) / 2, (1, -1)
# By the size of a kernel, the directions of its points besides the one in the middle.
SOLIDS: dict[int, list[tuple[float, ...]]] = {
    5: [(x, y, x * y) for x, y in product(_SIGNS, _SIGNS)],
    7: [((x, 0, 0) * 2)[axis : axis + 3] for x in _SIGNS for axis in range(3)],
    13: [((0, y, z * _GOLDEN) * 2)[axis : axis + 3] for y, z in product(_SIGNS, _SIGNS) for axis in range(3)],
    15: [(0, 0, z) for z in _SIGNS]
    + [(math.cos(n * math.pi / 6), math.sin(n * math.pi / 6), (-1) ** n * 0.301 / 0.588) for n in range(12)],
}


def kernel_points(size: int) -> Tensor:
    """(size, 3), in radii: a new kernel, jittered and turned at random about z."""
    if size not in SOLIDS:
        raise ValueError(f"a kernel has {', '.join(map(str, SOLIDS))} points, not {size}")
    points = torch.tensor([(0.0, 0.0, 0.0), *([SHELL * x / math.hypot(*at) for x in at] for at in SOLIDS[size])])
    if points.is_meta:  # as in `draw_normal`
        return points
    (x, y, z), angle = (points + JITTER * torch.randn(size, 3)).unbind(1), 2 * math.pi * torch.rand(())
    return torch.stack([x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos(), z], 1)


class KernelLayer(Affine):
    """Weights (K, ...) on kernel points, which are saved with them; then batch norm and leaky ReLU."""

    def __init__(self, shape: tuple[int, ...], radius: float, neighbours: int, slope: float) -> None:
        if min(*shape, neighbours) < 1 or not 0 < radius < math.inf:
            raise ValueError("channels, radius and neighbours must be positive")
        check_neighbours(neighbours)
        points = kernel_points(shape[0])
        super().__init__(shape, slope, 1e-5, bias=False)
        self.radius, self.neighbours, self.points = radius, neighbours, nn.Buffer(points)

    def near(self, geometry: Geometry, target: Geometry | None) -> pv_ops.Neighbours:
        return neighbours_within(geometry, target, self.radius, self.neighbours)

    def kernel(self) -> tuple[Tensor, float]:
        """The kernel points and their extent, in the unit of the positions."""
        return self.points.to(torch.promote_types(self.points.dtype, torch.float32)) * self.radius, EXTENT * self.radius

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, radius={self.radius:g}, neighbours={self.neighbours}"


class KPConv(KernelLayer):
    """Convolve each point's nearest `neighbours` within `radius`, on 5, 7, 13 or 15 kernel points.

    Example:
        >>> KPConv(4, 16, radius=0.2)(torch.rand(100, 3), torch.rand(100, 4)).shape
        torch.Size([100, 16])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        radius: float = 0.1,
        kernel: int = 15,
        neighbours: int = 32,
        slope: float = 0.1,
    ) -> None:
        super().__init__((kernel, in_channels, out_channels), radius, neighbours, slope)

    def forward(
        self,
        pos: Tensor,
        feat: Tensor,
        batch: Tensor | None = None,
        geometry: Geometry | None = None,
        *,
        target: Geometry | None = None,
    ) -> Tensor:
        """(N, Cout), or with a target a row for each of its points. pos gets no gradient."""
        geometry = geometry or Geometry(pos, batch)
        pv_ops.check_features("feat", feat, len(geometry.pos), self.weight.shape[1])
        near, kernel, (weight, bias, slope) = self.near(geometry, target), self.kernel(), self.operands()
        feat, weight = cast_like(feat, weight), weight.flatten(0, 1)

        def describe(rows: slice) -> Tensor:
            sums = pv_ops.kernel_sum(feat, near[rows], *kernel).flatten(1)
            return pv_ops.linear(sums, weight, bias, slope=slope, precision=self.precision)

        piece = piece_rows(feat, len(weight)) if self.norm is None else None
        return self.finish(in_pieces(describe, len(near.index), piece))


class KPResidual(nn.Module):
    """A bottleneck of a quarter of the width around a KPConv, plus a shortcut. It is called as `KPConv` is."""

    def __init__(
        self, in_channels: int, out_channels: int, radius: float, kernel: int, neighbours: int, slope: float
    ) -> None:
        super().__init__()
        inner = max(out_channels // 4, 1)
        self.narrow = None if in_channels == inner else Dense(in_channels, inner, bias=False, slope=slope)
        self.conv = KPConv(inner, inner, radius, kernel, neighbours, slope)
        self.widen = Dense(inner, out_channels, bias=False, slope=1.0)
        self.shortcut = None if in_channels == out_channels else Dense(in_channels, out_channels, bias=False, slope=1.0)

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
        out = self.widen(self.conv(pos, self.narrow(feat) if self.narrow else feat, None, geometry, target=target))
        if target is not None:
            feat = pv_ops.gather_max(feat, self.conv.near(geometry, target).index, check=False)
        return F.leaky_relu_(out.add_(self.shortcut(feat) if self.shortcut else feat), self.conv.slope)
