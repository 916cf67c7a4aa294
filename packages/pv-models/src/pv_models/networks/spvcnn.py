"""SPVCNN (Tang, Liu, Zhao, Lin, Lin, Wang and Han, 2020): MinkUNet with a branch that keeps every point."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pv_models.layers import MLP, Dense, Geometry, voxel_level
from pv_models.layers.dense import Dropout
from pv_models.networks.minkunet import MinkUNetConfig, SparseUNet


@dataclass(frozen=True, kw_only=True)
class SPVCNNConfig(MinkUNetConfig):
    dropout: float = 0.3  # of the voxels, before each half of the way up
    point_stem: bool = False  # whether the points' own input joins the stem's output, for voxels that hold several

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.up) < 2:
            raise ValueError("down and up need at least two stages, as the branches meet halfway up")


PRESETS = {
    "semantickitti": SPVCNNConfig(in_channels=1, num_classes=19),
    # Small, so that minutes on a CPU train it. A voxel is four thinning cells wide.
    "scan": SPVCNNConfig(
        in_channels=11,
        num_classes=3,
        voxel=1 / 24,
        stem=(16,),
        down=((32, 1),) * 3,
        up=((32, 1),) * 3,
        dropout=0.0,
        point_stem=True,
    ),
}


class SPVCNN(SparseUNet[SPVCNNConfig]):
    def __init__(self, config: SPVCNNConfig) -> None:
        super().__init__(c := config)
        self.half_way = len(c.up) // 2
        self.point_stem = Dense(3 + c.in_channels, c.stem[-1]) if c.point_stem else None
        self.point = MLP(c.stem[-1], [c.down[-1][0], c.up[self.half_way - 1][0], c.up[-1][0]])
        self.dropout = Dropout(c.dropout)

    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Tensor:
        level, inputs = voxel_level(geometry, self.config.voxel), torch.cat([geometry.pos, feat], 1)
        voxels = self.begin(inputs, level)
        points = level.devoxelize(voxels)
        if self.point_stem is not None:
            points += self.point_stem(inputs)

        voxels, level, skips = self.descend(level.voxelize(points), voxels, level)
        points = level.devoxelize(voxels).add_(self.point[0](points))

        stages = list(self.up)
        for number, half in enumerate([stages[: self.half_way], stages[self.half_way :]], 1):
            voxels = self.dropout(level.voxelize(points))
            for stage in half:
                skip, level = skips.pop()
                voxels = stage(voxels, skip, level)
            points = level.devoxelize(voxels).add_(self.point[number](points))
        return self.classify(points, geometry.batch, category).to(feat.dtype)
