"""PVCNN for labelling points (Liu, Tang, Lin and Han, 2019)."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn

import pv_ops
from pv_models.layers import Dense, Geometry, PVConv
from pv_models.layers.dense import Dropout, cloud_bias
from pv_models.layers.pvconv import Devoxelize

if TYPE_CHECKING:
    from pv_models.graphs import Graphs
    from pv_models.task import Task

PIECE_FLOATS, GPU_PIECE_FLOATS = 3 * 2**20, 2**28  # what the wide layers hold at once in an optimized network


@dataclass(frozen=True)
class PVCNNConfig:
    in_channels: int  # of feat; the network adds the coordinates
    num_classes: int
    convs: tuple[tuple[int, int], ...]  # channels and resolution of each PVConv
    point: tuple[int, ...]  # widths of the shared MLP that follows them
    cloud: tuple[int, ...]  # widths of the MLP on each cloud's maximum
    head: tuple[int, ...]  # widths of the classifier, which reads all of the above
    dropout: tuple[float, ...]  # after each layer of the head
    categories: int = 0
    se: bool = False
    normalize: bool = True
    depth: int = 2
    kernel_size: int = 3
    devoxelize: Devoxelize = "trilinear"

    def __post_init__(self) -> None:
        if self.num_classes < 1 or self.in_channels < 0:
            raise ValueError("num_classes must be positive, and in_channels not negative")
        if not 0 < len(self.head) == len(self.dropout):
            raise ValueError(f"head {self.head} needs at least one layer, and a rate in dropout for each")

    def scaled(self, width: float, resolution: float) -> "PVCNNConfig":
        def times(factor: float, *sizes: int) -> tuple[int, ...]:
            return tuple(max(int(factor * size), 1) for size in sizes)

        return replace(
            self,
            convs=tuple((*times(width, c), *times(resolution, r)) for c, r in self.convs),  # type: ignore[misc]
            point=times(width, *self.point),
            cloud=times(width, *self.cloud),
            head=times(width, *self.head),
        )


PRESETS = {
    "shapenet": PVCNNConfig(
        in_channels=3,
        num_classes=50,
        convs=((64, 32), (128, 16), (128, 16)),
        point=(512, 2048),
        cloud=(),
        head=(256, 256, 128),
        dropout=(0.2, 0.2, 0.0),
        categories=16,
        se=True,
        normalize=False,
    ),
    "s3dis": PVCNNConfig(
        in_channels=6,
        num_classes=13,
        convs=((64, 32), (64, 16), (64, 16), (128, 16)),
        point=(1024,),
        cloud=(256, 128),
        head=(512, 256),
        dropout=(0.3, 0.3),
    ),
    # Small, so that minutes on a CPU train it. Voxels keep one size on the ground, however tall a block is.
    "scan": PVCNNConfig(
        in_channels=11,
        num_classes=3,
        convs=((16, 64), (16, 32), (32, 16)),
        point=(32,),
        cloud=(16,),
        head=(48, 32),
        dropout=(0.0, 0.0),
        depth=1,
        normalize=False,
    ),
}


class PVCNN(nn.Module):
    def __init__(self, config: PVCNNConfig) -> None:
        super().__init__()
        self.config = c = config
        self.task: Task | None = None  # set by `pv3d train`, and saved with the weights
        self.graphs: Graphs | None = None  # set by `optimize`
        widths = [3 + c.in_channels, *(channels for channels, _ in c.convs)]
        self.convs = nn.ModuleList(
            PVConv(
                before,
                channels,
                r,
                se=c.se,
                normalize=c.normalize,
                depth=c.depth,
                kernel_size=c.kernel_size,
                devoxelize=c.devoxelize,
            )
            for before, (channels, r) in zip(widths, c.convs, strict=False)
        )
        self.point = _mlp(widths[-1], c.point)
        widths += c.point
        self.cloud = _mlp(widths[-1], c.cloud)
        self.head = _mlp(sum(widths[1:]) + (*widths, *c.cloud)[-1] + c.categories, c.head)
        self.dropout = nn.ModuleList(map(Dropout, c.dropout))
        self.logits = Dense(c.head[-1], c.num_classes, last=True)

    def forward(self, pos: Tensor, feat: Tensor, batch: Tensor | None = None, category: Tensor | None = None) -> Tensor:
        """Logits (N, classes) from pos (N, 3), feat (N, C), a sorted batch (N,) and, if it has any, category (B,)."""
        pv_ops.check_features("pos", pos, None, 3)
        pv_ops.check_features("feat, without the coordinates,", feat, len(pos), self.config.in_channels)
        if self.graphs is not None:
            logits = self.graphs.replay(self, self._run, pos, feat, batch, category, self.config.categories)
            if logits is not None:
                return logits
        geometry = Geometry(pos, batch)
        self._check(feat, category, geometry.clouds)
        return self._run(geometry, feat, category)

    def _run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Tensor:
        pos, batch, offsets, dtype = geometry.pos, geometry.batch, geometry.offsets, feat.dtype
        feat = torch.cat([pos.to(dtype), feat], 1)
        skips = [feat := conv(pos, feat, geometry=geometry) for conv in self.convs]
        geometry.forget()
        piece = (PIECE_FLOATS if pos.is_cpu else GPU_PIECE_FLOATS) // (sum(self.config.point) + self.config.head[0]) + 1
        if not self._folded or geometry.padded or len(pos) <= piece:
            return self._classify(skips, feat, batch, offsets, category, len(pos)).to(dtype)

        # The wide layers see a few clouds at a time, so that their outputs never leave the cache.
        logits = feat.new_empty(len(pos), self.config.num_classes, dtype=dtype)
        for clouds, rows in _runs(offsets.tolist(), piece):
            logits[rows] = self._classify(
                [skip[rows] for skip in skips],
                feat[rows],
                batch[rows] - clouds.start,
                offsets[clouds.start : clouds.stop + 1] - rows.start,
                None if category is None else category[clouds],
                piece,
            )
        return logits

    @property
    def _folded(self) -> bool:
        """Whether `optimize` has been here, so that the layers after the convolutions treat each row alone."""
        return all(isinstance(layer, Dense) and layer.norm is None for layer in (*self.point, *self.cloud, *self.head))

    def _classify(
        self, skips: list[Tensor], feat: Tensor, batch: Tensor, offsets: Tensor, category: Tensor | None, piece: int
    ) -> Tensor:
        first = cast(Dense, self.head[0])
        if len(feat) <= piece:
            wide = _outputs(self.point, feat)
            cloud = self._describe(pv_ops.segment_max(wide[-1], offsets, check=False), category)
            return self._finish(first([*skips, *wide[1:]], cloud, batch, check=False))

        # One large cloud. Each piece's share of the first head layer is kept until the maximum is known.
        shares, peaks = [], []
        for *own, part in zip(*(t.tensor_split(-(-len(feat) // piece)) for t in (*skips, feat)), strict=True):
            wide = _outputs(self.point, part)
            peaks.append(pv_ops.segment_max(wide[-1], offsets.clamp_max(len(part)), check=False))
            shares.append(first([*own, *wide[1:]], alone=True))
            del wide
        bias = cloud_bias(self._describe(torch.stack(peaks).amax(0), category), first.weight, first.bias)
        return torch.cat([self._finish(share.add_(bias).relu_()) for share in shares])

    def _finish(self, feat: Tensor) -> Tensor:
        """Logits from the output of the first head layer."""
        for dropout, layer in zip(self.dropout, [*self.head, self.logits][1:], strict=True):
            feat = dropout(feat)  # a statement of its own, which frees its input
            feat = layer(feat)
        return feat

    def _describe(self, peak: Tensor, category: Tensor | None) -> Tensor:
        """What the head knows of each cloud."""
        cloud = self.cloud(peak)
        if category is None:
            return cloud
        one_hot = category[:, None] == torch.arange(self.config.categories, device=category.device)
        return torch.cat([cloud, one_hot.to(cloud)], 1)

    def _check(self, feat: Tensor, category: Tensor | None, clouds: int) -> None:
        if not feat.sum(dtype=torch.float32).isfinite():
            raise ValueError("feat has NaN or infinite values; fill them in or filter those points out")
        if not (count := self.config.categories):
            if category is not None:
                raise ValueError("this model takes no category")
        elif not (
            isinstance(category, Tensor)
            and (category.dtype, category.shape) == (torch.int64, (clouds,))
            and 0 <= category.min() <= category.max() < count
        ):
            raise ValueError(f"this model needs category=, an int64 in [0, {count}) for each of {clouds} clouds")


def _outputs(mlp: nn.Sequential, feat: Tensor) -> list[Tensor]:
    """feat, then what each layer makes of it."""
    return list(accumulate(mlp, lambda before, layer: layer(before), initial=feat))


def _runs(offsets: list[int], size: int) -> Iterator[tuple[slice, slice]]:
    """Consecutive clouds and their rows: at most `size` rows, or else one cloud."""
    first = 0
    while first < len(offsets) - 1:
        last = max(bisect_right(offsets, offsets[first] + size) - 1, first + 1)
        yield slice(first, last), slice(offsets[first], offsets[last])
        first = last


def _mlp(in_channels: int, widths: tuple[int, ...]) -> nn.Sequential:
    return nn.Sequential(*map(Dense, (in_channels, *widths), widths))
