"""PointNet++ for labelling points (Qi, Yi, Su and Guibas, 2017), as PVCNN's authors build it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from pv_models.layers import MLP, Ball, FeaturePropagation, Geometry, SetAbstraction
from pv_models.networks.base import Segmenter
from pv_models.networks.config import HeadConfig
from pv_models.sizes import Width


@dataclass(frozen=True)
class Level:
    """The arguments of a set abstraction."""

    centres: int
    balls: tuple[Ball, ...]


@dataclass(frozen=True, kw_only=True)
class PointNet2Config(HeadConfig):
    down: tuple[Level, ...]
    whole: tuple[Width, ...]  # the MLP whose maximum over the last centres describes the cloud
    up: tuple[tuple[Width, ...], ...]  # the MLP of each feature propagation, from the cloud to the points
    category_stage: int | None = -1  # which of them reads the category. With None it is optional, and unused

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.whole or len(self.up) != len(self.down) + 1:
            raise ValueError("whole needs at least one layer, and up one entry more than down")
        if not -len(self.up) <= (self.category_stage or 0) < len(self.up):
            raise ValueError(f"category_stage must name one of the {len(self.up)} entries of up")


PRESETS = {
    "shapenet": PointNet2Config(
        in_channels=3,
        num_classes=50,
        categories=16,
        down=(
            Level(512, (Ball(0.1, 32, (32, 32, 64)), Ball(0.2, 64, (64, 64, 128)), Ball(0.4, 128, (64, 96, 128)))),
            Level(128, (Ball(0.4, 64, (128, 128, 256)), Ball(0.8, 128, (128, 196, 256)))),
        ),
        whole=(256, 512, 1024),
        up=((256, 256), (256, 128), (128, 128, 128)),
        head=(128,),
        dropout=(0.5,),
    ),
}
PRESETS["shapenet_ssg"] = replace(
    PRESETS["shapenet"],
    down=(Level(512, (Ball(0.2, 64, (64, 64, 128)),)), Level(128, (Ball(0.4, 64, (128, 128, 256)),))),
    category_stage=None,
)


class Encoder(nn.Module):
    """Set abstractions, then the maximum of an MLP on the last features and positions. With none, a PointNet."""

    def __init__(self, in_channels: int, down: Sequence[Level], whole: Sequence[int]) -> None:
        super().__init__()
        self.down, self.widths = nn.ModuleList(), [in_channels]
        for level in down:
            self.down.append(layer := SetAbstraction(self.widths[-1], level.centres, level.balls))
            self.widths.append(layer.out_channels)
        self.whole = MLP(self.widths[-1] + 3, whole)

    def forward(self, geometry: Geometry, feat: Tensor) -> tuple[Tensor, list[tuple[Tensor, Geometry]]]:
        """Each cloud's description (B, C), and the features and geometry of each level, the input's first."""
        levels = [(feat, geometry)]
        for layer in self.down:
            levels.append(layer(geometry.pos, feat, geometry=geometry))
            feat, geometry = levels[-1]
        return self.whole.pooled(torch.cat([feat, geometry.pos.to(feat.dtype)], 1), geometry.offsets), levels


class PointNet2(Segmenter[PointNet2Config]):
    def __init__(self, config: PointNet2Config) -> None:
        super().__init__(c := config)
        self.encoder, self.up = Encoder(c.in_channels, c.down, c.whole), nn.ModuleList()
        self.category_stage = None if c.category_stage is None else c.category_stage % len(c.up)
        coarse, skips = c.whole[-1], [3 + c.in_channels, *self.encoder.widths[1:]]
        for stage, widths in enumerate(c.up):
            coarse += c.categories if stage == self.category_stage else 0
            self.up.append(FeaturePropagation(coarse, skips.pop(), widths))
            coarse = widths[-1]
        self.add_head(coarse)

    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Tensor:
        (coarse, levels), centres = self.encoder(geometry, feat), None
        levels[0] = torch.cat([geometry.pos.to(feat.dtype), feat], 1), geometry
        for stage, layer in enumerate(self.up):
            if stage == self.category_stage and category is not None:
                coarse = self.with_category(coarse, category if centres is None else category[centres.batch])
            skip, points = levels.pop()
            coarse, centres = layer(coarse, centres, skip, points), points
        return self.classify(coarse).to(feat.dtype)

    def _check_category(self, category: Tensor | None, clouds: int) -> None:
        if category is not None or self.category_stage is not None:
            super()._check_category(category, clouds)
