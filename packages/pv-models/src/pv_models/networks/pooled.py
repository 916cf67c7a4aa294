"""The plan that PointNet and PVCNN share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor

import pv_ops
from pv_models.layers.dense import MLP, cloud_bias
from pv_models.layers.geometry import Geometry
from pv_models.layers.pieces import piece_rows, runs
from pv_models.networks.base import Segmenter
from pv_models.networks.config import HeadConfig, Labels
from pv_models.sizes import Width

if TYPE_CHECKING:
    from pv_models.graphs import Graphs


@dataclass(frozen=True, kw_only=True)
class PooledConfig(HeadConfig):
    point: tuple[Width, ...]  # the shared MLP whose maximum describes the cloud
    cloud: tuple[Width, ...]  # the MLP on that maximum
    skips: tuple[int, ...] | None = None  # which layers' outputs the head reads, counted from the first; else all

    @property
    def labels(self) -> Labels:
        """A head that reads no layer of the points is a classifier."""
        return "points" if self.skips is None or self.skips else "clouds"


P = TypeVar("P", bound=PooledConfig)


class Pooled(Segmenter[P]):
    """Local layers, which a family supplies; a wide MLP; its maximum over each cloud; and a head on all of these."""

    capturable = True  # whether `run` reads nothing from the device when the geometry is padded
    graphs: "Graphs | None" = None  # set by `optimize`

    def add_trunk(self, widths: Sequence[int]) -> None:
        """Add what follows the local layers, which have these widths."""
        c, self.point = self.config, MLP(widths[-1], self.config.point)
        widths = [*widths, *c.point]
        self.skips = range(len(widths)) if c.skips is None else c.skips
        if not set(self.skips) <= set(range(len(widths))):
            raise ValueError(f"skips may name only the layers 0 to {len(widths) - 1}, not {c.skips}")
        self.cloud = MLP(widths[-1], c.cloud)
        self.add_head(sum(widths[i] for i in self.skips) + (*widths, *c.cloud)[-1] + c.categories)

    def local(self, geometry: Geometry, feat: Tensor) -> tuple[list[Tensor], Tensor]:
        """From feat with the coordinates: each local layer's output, and the input of the wide MLP."""
        raise NotImplementedError

    def forward(
        self, pos: Tensor, feat: Tensor | None = None, batch: Tensor | None = None, category: Tensor | None = None
    ) -> Tensor:
        if self.graphs is not None:
            feat = self._features(pos, feat)
            logits = self.graphs.replay(self, self.run, pos, feat, batch, category, self.config.categories)
            if logits is not None:
                return logits
        return super().forward(pos, feat, batch, category)

    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Tensor:
        pos, batch, offsets, dtype = geometry.pos, geometry.batch, geometry.offsets, feat.dtype
        local, feat = self.local(geometry, torch.cat([pos.to(dtype), feat], 1))
        geometry.forget()
        if self.config.labels == "clouds":
            return self.classify(self.with_category(self.cloud(self.point.pooled(feat, offsets)), category)).to(dtype)
        piece = piece_rows(pos, sum(self.config.point) + self.config.head[0])
        folded = self.point.folded and self.cloud.folded and self.head.folded
        if not folded or geometry.padded or len(pos) <= piece:
            return self._classify(local, feat, batch, offsets, category, len(pos)).to(dtype)

        # The wide layers see a few clouds at a time, so that their outputs never leave the cache.
        logits = feat.new_empty(len(pos), self.config.num_classes, dtype=dtype)
        for clouds, rows in runs(offsets.tolist(), piece):
            logits[rows] = self._classify(
                [part[rows] for part in local],
                feat[rows],
                batch[rows] - clouds.start,
                offsets[clouds.start : clouds.stop + 1] - rows.start,
                None if category is None else category[clouds],
                piece,
            )
        return logits

    def _classify(
        self, local: list[Tensor], feat: Tensor, batch: Tensor, offsets: Tensor, category: Tensor | None, piece: int
    ) -> Tensor:
        if len(feat) <= piece:
            skips, peak = self._widen(local, feat, offsets)
            return self.classify(skips, self.with_category(self.cloud(peak), category), batch)

        # One large cloud. Each piece's share of the first head layer is kept until the maximum is known.
        first, shares, peaks = self.head[0], [], []
        for *own, part in zip(*(t.tensor_split(-(-len(feat) // piece)) for t in (*local, feat)), strict=True):
            skips, peak = self._widen(own, part, offsets.clamp_max(len(part)))
            peaks.append(peak)
            shares.append(first(skips, alone=True))
            del skips
        cloud = self.with_category(self.cloud(torch.stack(peaks).amax(0)), category)
        bias = cloud_bias(cloud, first.weight, first.bias)
        return torch.cat([self._finish(share.add_(bias).relu_()) for share in shares])

    def _widen(self, local: list[Tensor], feat: Tensor, offsets: Tensor) -> tuple[list[Tensor], Tensor]:
        """What the head reads of each point, and each cloud's maximum."""
        outputs = local + [feat := layer(feat) for layer in self.point]
        return [outputs[i] for i in self.skips], pv_ops.segment_max(feat, offsets, check=False)
