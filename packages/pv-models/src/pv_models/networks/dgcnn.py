"""DGCNN (Wang, Sun, Liu, Sarma, Bronstein and Solomon, 2019)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

import pv_ops
from pv_models.layers import MLP, Dense, EdgeConv, Geometry
from pv_models.layers.pieces import in_pieces, runs
from pv_models.layers.tnet import per_cloud_product
from pv_models.networks.base import Segmenter
from pv_models.networks.config import HeadConfig, Labels
from pv_models.sizes import Width


@dataclass(frozen=True)
class TransformConfig:
    edge: tuple[Width, ...] = (64, 128)
    point: tuple[Width, ...] = (1024,)
    cloud: tuple[Width, ...] = (512, 256)


@dataclass(frozen=True, kw_only=True)
class DGCNNConfig(HeadConfig):
    convs: tuple[tuple[Width, ...], ...] = ((64, 64), (64, 64), (64,))  # the MLP of each EdgeConv
    point: tuple[Width, ...] = (1024,)  # the MLP on all their outputs, whose maximum describes the cloud
    category: tuple[Width, ...] = (64,)  # the MLP on the one-hot category, if there is one
    k: int = 20
    align: bool = False  # turn the coordinates by a learned matrix first
    transform: TransformConfig = TransformConfig()  # the network that predicts it
    room: bool = False  # if feat has 6 channels, its last 3 are the place in the room, and make the first graph
    classifier: bool = False  # the head reads the maximum and the mean of `point`, and nothing of single points
    slope: float = 0.0  # of the activations below zero
    bias: bool = True  # in the trunk and the first head layer, where batch norm makes it redundant

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.slope <= 1:
            raise ValueError(f"slope must be between 0 and 1, not {self.slope}")

    @property
    def labels(self) -> Labels:
        return "clouds" if self.classifier else "points"


PRESETS = {
    "shapenet": DGCNNConfig(
        in_channels=0, num_classes=50, categories=16, align=True, head=(256, 256, 128), dropout=(0.4, 0.4, 0.0)
    ),
    "s3dis": DGCNNConfig(in_channels=6, num_classes=13, room=True, head=(512, 256), dropout=(0.0, 0.3)),
    "modelnet40": DGCNNConfig(
        in_channels=0,
        num_classes=40,
        convs=((64,), (64,), (128,), (256,)),
        classifier=True,
        slope=0.2,
        bias=False,
        head=(512, 256),
        dropout=(0.5, 0.5),
    ),
}


class Trunk(nn.Module):
    """EdgeConv layers, each on a graph of its own, and the maximum over each cloud of an MLP on all their outputs."""

    def __init__(
        self, in_channels: int, convs: Sequence[Sequence[int]], point: Sequence[int], k: int, *, mean: bool = False
    ) -> None:
        """With `mean`, that follows the maximum."""
        super().__init__()
        if not convs:
            raise ValueError("convs needs at least one layer")
        self.convs, self.local_channels = nn.ModuleList(), 0
        for widths in convs:
            self.convs.append(EdgeConv(in_channels, widths, k))
            in_channels = widths[-1]
            self.local_channels += in_channels
        self.point, self.mean = MLP(self.local_channels, point), mean
        self.cloud_channels = self.point.out_channels * (1 + mean)

    def forward(self, feat: Tensor, geometry: Geometry, space: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Features of the points (N, C) and of the clouds (B, C'). The first graph is made in space, if given."""
        outputs = []
        for conv in self.convs:
            outputs.append(feat := conv(geometry.pos, feat, geometry=geometry, space=space))
            space = None
        local = torch.cat(outputs, 1)
        return local, (self._max_and_mean if self.mean else self.point.pooled)(local, geometry.offsets)

    def _max_and_mean(self, local: Tensor, offsets: Tensor) -> Tensor:
        pooled = []
        for clouds, rows in runs(offsets.tolist(), self.point.piece(local) or len(local)):
            args = self.point(local[rows]), offsets[clouds.start : clouds.stop + 1] - rows.start
            pooled.append(
                torch.cat([pool(*args, check=False) for pool in (pv_ops.segment_max, pv_ops.segment_mean)], 1)
            )
        return torch.cat(pooled)


class Transform(nn.Module):
    """Multiply each cloud's coordinates by a predicted matrix, which starts as the identity."""

    def __init__(self, config: TransformConfig, k: int) -> None:
        super().__init__()
        self.trunk = Trunk(3, [config.edge], config.point, k)
        self.cloud = MLP(self.trunk.cloud_channels, config.cloud)
        self.matrix = Dense(self.cloud.out_channels, 9, last=True)
        for parameter in self.matrix.parameters():
            nn.init.zeros_(parameter)

    def forward(self, geometry: Geometry) -> Tensor:
        change = self.matrix(self.cloud(self.trunk(geometry.pos, geometry)[1]))
        return geometry.pos + per_cloud_product(geometry.pos, change.unflatten(1, (3, 3)), geometry)


class DGCNN(Segmenter[DGCNNConfig]):
    def __init__(self, config: DGCNNConfig) -> None:
        super().__init__(c := config)
        self.transform = Transform(c.transform, c.k) if c.align else None
        self.trunk = Trunk(3 + c.in_channels, c.convs, c.point, c.k, mean=c.classifier)
        self.category = MLP(c.categories, c.category if c.categories else ())
        local = 0 if c.classifier else self.trunk.local_channels
        self.add_head(local + self.trunk.cloud_channels + self.category.out_channels)
        for layer in self.modules():
            if isinstance(layer, Dense) and layer.norm is not None:
                layer.slope = c.slope
        for layer in *self.trunk.modules(), self.head[0]:
            if isinstance(layer, Dense) and not c.bias:
                layer.bias = None

    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Tensor:
        pos = geometry.pos if self.transform is None else self.transform(geometry)
        space = feat[:, 3:] if self.config.room and feat.shape[1] == 6 else pos
        local, cloud = self.trunk(torch.cat([pos, feat], 1), geometry, space)
        cloud = torch.cat([cloud, self.category(self.with_category(cloud[:, :0], category))], 1)
        if self.config.classifier:
            return self.classify(cloud).to(feat.dtype)
        batch, piece = geometry.batch, self.head.piece(local)
        return in_pieces(lambda rows: self.classify(local[rows], cloud, batch[rows]), len(local), piece).to(feat.dtype)
