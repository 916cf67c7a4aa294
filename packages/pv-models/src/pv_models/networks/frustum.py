"""Frustum networks (Qi, Liu, Wu, Su and Guibas, 2018): from the points behind a 2D detection to a 3D box."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pv_ops
from pv_models.layers import MLP, Ball, Dense, Geometry
from pv_models.networks.base import Network
from pv_models.networks.boxes import HEADINGS, TEMPLATES, Estimate
from pv_models.networks.config import Config, Labels
from pv_models.networks.pointnet import PointNet, PointNetConfig
from pv_models.networks.pointnet2 import Encoder, Level, PointNet2, PointNet2Config
from pv_models.networks.pvcnn import PVCNN, PVCNNConfig
from pv_models.sizes import Width
from pv_ops.profiling import reports

_OUTPUTS = 3, HEADINGS, HEADINGS, len(TEMPLATES), 3 * len(TEMPLATES)  # of the box network


@dataclass(frozen=True, kw_only=True)
class RegressorConfig:
    down: tuple[Level, ...] = ()
    whole: tuple[Width, ...]
    head: tuple[Width, ...]


@dataclass(frozen=True, kw_only=True)
class FrustumConfig(Config):
    in_channels: int = 1
    num_classes: int = 2  # of the mask
    categories: int = 3
    mask: Config  # of the network that tells the object from the rest; it takes the three sizes above
    centre: RegressorConfig = RegressorConfig(whole=(128, 128, 256), head=(256, 128))
    box: RegressorConfig = RegressorConfig(whole=(128, 128, 256, 512), head=(512, 256))
    object_points: int = 512  # that the centre and box networks see

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_classes != 2 or not 0 < self.object_points <= 2**20:
            raise ValueError("a frustum network has num_classes=2, for its mask, and 1 to 1,048,576 object_points")
        if self.mask.labels != "points":
            raise ValueError("a frustum network's mask must label points")

    @property
    def labels(self) -> Labels:
        return "boxes"


@dataclass(frozen=True, kw_only=True)
class FrustumPointNetConfig(FrustumConfig):
    mask: PointNetConfig


@dataclass(frozen=True, kw_only=True)
class FrustumPointNet2Config(FrustumConfig):
    mask: PointNet2Config


@dataclass(frozen=True, kw_only=True)
class FrustumPVCNNConfig(FrustumConfig):
    mask: PVCNNConfig


_SIZES: dict[str, Any] = {"in_channels": 1, "num_classes": 2, "categories": 3}
_POOLED: dict[str, Any] = _SIZES | {"cloud": (), "head": (512, 256, 128, 128), "dropout": (0.0, 0.0, 0.0, 0.5)}
POINTNET = FrustumPointNetConfig(mask=PointNetConfig(stem=(64, 64, 64), point=(128, 1024), skips=(2,), **_POOLED))
PVCNN_EFFICIENT = FrustumPVCNNConfig(
    mask=PVCNNConfig(convs=((64, 16), (64, 16), (64, 12), (128, 12)), point=(1024,), skips=(4,), **_POOLED)
)
POINTNET2 = FrustumPointNet2Config(
    mask=PointNet2Config(
        down=(
            Level(128, (Ball(0.2, 32, (32, 32, 64)), Ball(0.4, 64, (64, 64, 128)), Ball(0.8, 128, (64, 96, 128)))),
            Level(32, (Ball(0.4, 64, (64, 64, 128)), Ball(0.8, 64, (128, 128, 256)), Ball(1.6, 128, (128, 128, 256)))),
        ),
        whole=(128, 256, 1024),
        up=((128, 128),) * 3,
        category_stage=0,
        head=(128,),
        dropout=(0.3,),
        **_SIZES,
    ),
    box=RegressorConfig(
        down=(Level(128, (Ball(0.2, 64, (64, 64, 128)),)), Level(32, (Ball(0.4, 64, (128, 128, 256)),))),
        whole=(256, 256, 512),
        head=(512, 256),
    ),
)


class Regressor(nn.Module):
    """Some numbers for each cloud, from its positions and its one-hot category."""

    def __init__(self, config: RegressorConfig, categories: int, outputs: int) -> None:
        super().__init__()
        self.encoder = Encoder(0, config.down, config.whole)
        self.head = MLP(self.encoder.whole.out_channels + categories, config.head)
        self.out = Dense(self.head.out_channels, outputs, last=True)

    def forward(self, pos: Tensor, batch: Tensor, one_hot: Tensor) -> Tensor:
        cloud, _ = self.encoder(Geometry(pos, batch), one_hot.new_empty(len(pos), 0))
        return self.out(self.head(torch.cat([cloud, one_hot], 1))).to(pos.dtype)


C = TypeVar("C", bound=FrustumConfig)


class FrustumNetwork(Network[C]):
    """Masks the object, moves it to the origin, and estimates its box. A call returns an `Estimate`."""

    segmenter: ClassVar[type[Network]]
    templates: Tensor

    def __init__(self, config: C) -> None:
        super().__init__(c := config)
        self.mask = self.segmenter(replace(c.mask, **{size: getattr(c, size) for size in _SIZES}))
        self.centre, self.box = Regressor(c.centre, c.categories, 3), Regressor(c.box, c.categories, sum(_OUTPUTS))
        self.register_buffer("templates", torch.tensor([*TEMPLATES.values()]))

    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Estimate:
        logits = self.mask(geometry.pos, feat, geometry.batch, category)
        # Copies of a point change no maximum, and so matter to batch statistics only.
        repeat = any(isinstance(layer, Dense) and layer.takes_statistics for layer in self.box.modules())
        pos, batch, mean = object_points(geometry, logits[:, 1] > logits[:, 0], self.config.object_points, repeat)
        one_hot = self.with_category(feat.new_empty(geometry.clouds, 0), category)
        shift = self.centre(pos, batch, one_hot)
        offset, *heading, sizes, residuals = self.box(pos - shift[batch], batch, one_hot).split(_OUTPUTS, 1)
        first, residuals = mean + shift, residuals.unflatten(1, (-1, 3))
        return Estimate(logits, first, first + offset, heading[0], heading[1], sizes, residuals, self.templates)


class FrustumPointNet(FrustumNetwork[FrustumPointNetConfig]):
    segmenter = PointNet


class FrustumPointNet2(FrustumNetwork[FrustumPointNet2Config]):
    segmenter = PointNet2


class FrustumPVCNN(FrustumNetwork[FrustumPVCNNConfig]):
    segmenter = PVCNN


@reports("irregular")
def object_points(geometry: Geometry, mask: Tensor, count: int, repeat: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Of each cloud's masked points: `count`, less their mean; their batch; and that mean (B, 3).

    Too many are thinned evenly by row. Too few start over if `repeat`. With none, points and mean are 0.
    """
    masked, offsets = geometry.pos[mask], F.pad(mask.cumsum(0), (1, 0))[geometry.offsets]
    mean, found = pv_ops.segment_mean(masked, offsets, check=False), offsets.diff()[:, None]
    slot, sizes = torch.arange(count, device=mask.device), found.clamp_min(1)
    rows = offsets[:-1, None] + torch.where(found > count, slot * found // count, slot % sizes)
    batch, slots = (repeat | (slot < sizes)).nonzero(as_tuple=True)
    rows = rows.where(found > 0, len(masked))[batch, slots]
    return F.pad(masked, (0, 0, 0, 1))[rows] - mean[batch], batch, mean
