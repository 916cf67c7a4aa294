"""MinkUNet (Choy, Gwak and Savarese, 2019), a U-Net of sparse convolutions, as SPVCNN's authors build it."""

from dataclasses import dataclass, replace
from typing import Self, TypeVar

import torch
from torch import Tensor, nn

from pv_models.layers import Dense, Geometry, SparseConv, SparseDown, SparseUp, VoxelLevel, voxel_level
from pv_models.layers.neighbours import take
from pv_models.layers.voxel_levels import check_voxel
from pv_models.networks.base import Network
from pv_models.networks.config import Config
from pv_models.sizes import Width

MAX_STAGES = 16

Stages = tuple[tuple[Width, int], ...]  # the width of each, and how many residual blocks it has


@dataclass(frozen=True, kw_only=True)
class MinkUNetConfig(Config):
    voxel: float = 0.05  # the side of the finest voxels, in the units of pos
    stem: tuple[Width, ...] = (32, 32)  # convolutions on those
    down: Stages = ((32, 2), (64, 2), (128, 2), (256, 2))  # each doubles the voxels' side
    up: Stages = ((256, 2), (128, 2), (96, 2), (96, 2))  # each halves it

    def __post_init__(self) -> None:
        super().__post_init__()
        check_voxel(self.voxel)
        if not (self.stem and 0 < len(self.down) == len(self.up) <= MAX_STAGES):
            raise ValueError(f"stem needs at least one layer, down from 1 to {MAX_STAGES} stages, and up as many")

    def scaled(self, width: float, resolution: float) -> Self:
        return replace(super().scaled(width, resolution), voxel=self.voxel / resolution)


PRESETS = {"semantickitti": MinkUNetConfig(in_channels=1, num_classes=19)}

C = TypeVar("C", bound=MinkUNetConfig)
Skips = list[tuple[Tensor, VoxelLevel]]


class SparseUNet(Network[C]):
    """The layers that MinkUNet and SPVCNN share."""

    def __init__(self, config: C) -> None:
        super().__init__(c := config)
        self.stem = nn.ModuleList(map(SparseConv, (3 + c.in_channels, *c.stem), c.stem))
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        channels, skips = c.stem[-1], []
        for width, depth in c.down:
            skips.append(channels)
            self.down.append(SparseDown(channels, channels := width, depth))
        for width, depth in c.up:
            self.up.append(SparseUp(channels, skips.pop(), channels := width, depth))
        self.logits = Dense(channels + c.categories, c.num_classes, last=True)

    def begin(self, feat: Tensor, level: VoxelLevel) -> Tensor:
        """The stem's output on the finest level, from the points' features."""
        feat = level.voxelize(feat)
        for conv in self.stem:
            feat = conv(feat, level.same, check=False)
        return feat

    def descend(self, feat: Tensor, skip: Tensor, level: VoxelLevel) -> tuple[Tensor, VoxelLevel, Skips]:
        """The coarsest features and their level, from feat on the finest; and the skips, starting with `skip`."""
        skips = []
        for stage in self.down:
            skips.append((skip, level))
            skip = feat = stage(feat, level)
            level = level.coarser
        return feat, level, skips

    def classify(self, feat: Tensor, batch: Tensor, category: Tensor | None) -> Tensor:
        if category is None:
            return self.logits(feat)
        return self.logits(feat, self.with_category(feat.new_empty(len(category), 0), category), batch, check=False)


class MinkUNet(SparseUNet[MinkUNetConfig]):
    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Tensor:
        level = voxel_level(geometry, self.config.voxel)
        voxels = self.begin(torch.cat([geometry.pos, feat], 1), level)
        voxels, level, skips = self.descend(voxels, voxels, level)
        for stage in self.up:
            skip, level = skips.pop()
            voxels = stage(voxels, skip, level)
        return take(self.classify(voxels, level.batch, category), level.cell).to(feat.dtype)
