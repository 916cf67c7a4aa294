"""PVCNN++ (Liu, Tang, Lin and Han, 2019): PointNet++ with point-voxel convolutions at its levels."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from pv_models.layers import Ball, FeaturePropagation, Geometry, SetAbstraction
from pv_models.networks.base import Segmenter
from pv_models.networks.config import HeadConfig
from pv_models.networks.pointnet2 import Level
from pv_models.networks.pvcnn import Convs, VoxelOptions
from pv_models.sizes import Width


@dataclass(frozen=True, kw_only=True)
class PVCNN2Config(HeadConfig, VoxelOptions):
    down: tuple[tuple[Convs, Level], ...]  # each stage convolves, then abstracts
    up: tuple[tuple[tuple[Width, ...], Convs], ...]  # each propagates through an MLP, then convolves

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < len(self.down) == len(self.up):
            raise ValueError("down needs at least one stage, and up as many")

    def pvconvs(self, in_channels: int, convs: Convs) -> nn.ModuleList:
        # Below 8 channels the published gate has no parameters. It halves the branch, as a norm can learn to.
        gated = self.se and all(channels >= 8 for channels, _ in convs)
        return VoxelOptions.pvconvs(replace(self, se=gated), in_channels, convs)


PRESETS = {
    "s3dis": PVCNN2Config(
        in_channels=6,
        num_classes=13,
        down=(
            (((32, 32),) * 2, Level(1024, (Ball(0.1, 32, (32, 64)),))),
            (((64, 16),) * 3, Level(256, (Ball(0.2, 32, (64, 128)),))),
            (((128, 8),) * 3, Level(64, (Ball(0.4, 32, (128, 256)),))),
            ((), Level(16, (Ball(0.8, 32, (256, 256, 512)),))),
        ),
        up=(
            ((256, 256), ((256, 8),)),
            ((256, 256), ((256, 8),)),
            ((256, 128), ((128, 16),) * 2),
            ((128, 128, 64), ((64, 32),)),
        ),
        head=(128,),
        dropout=(0.5,),
        se=True,
    ),
    # Small, so that minutes on a CPU train it. Voxels keep one size on the ground, however tall a block is.
    "scan": PVCNN2Config(
        in_channels=11,
        num_classes=3,
        down=(
            (((16, 32),), Level(96, (Ball(0.1, 32, (32,)),))),
            (((32, 16),), Level(16, (Ball(0.3, 16, (48, 64)),))),
        ),
        up=(((48,), ((32, 16),)), ((32,), ((32, 48),))),
        head=(32,),
        dropout=(0.0,),
        depth=1,
        normalize=False,
    ),
}


class PVCNN2(Segmenter[PVCNN2Config]):
    def __init__(self, config: PVCNN2Config) -> None:
        super().__init__(c := config)
        self.down_convs, self.down, self.up, self.up_convs = (nn.ModuleList() for _ in range(4))
        channels, skips = 3 + c.in_channels, [c.in_channels]
        for convs, level in c.down:
            self.down_convs.append(c.pvconvs(channels, convs))
            self.down.append(layer := SetAbstraction(convs[-1][0] if convs else channels, level.centres, level.balls))
            skips.append(channels := layer.out_channels)
        for (widths, convs), skip in zip(c.up, reversed(skips[:-1]), strict=True):
            self.up.append(FeaturePropagation(channels, skip, widths))
            self.up_convs.append(c.pvconvs(widths[-1], convs))
            channels = convs[-1][0] if convs else widths[-1]
        self.add_head(channels + c.categories)

    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Tensor:
        levels, dtype = [(feat, geometry)], feat.dtype
        feat = torch.cat([geometry.pos.to(dtype), feat], 1)
        for convs, abstract in zip(self.down_convs, self.down, strict=True):
            levels.append(abstract(geometry.pos, _convolve(convs, feat, geometry), geometry=geometry))
            feat, geometry = levels[-1]
        levels.pop()
        for propagate, convs in zip(self.up, self.up_convs, strict=True):
            centres, (skip, geometry) = geometry, levels.pop()
            feat = _convolve(convs, propagate(feat, centres, skip, geometry), geometry)
        cloud = None if category is None else self.with_category(feat.new_empty(len(category), 0), category)
        return self.classify(feat, cloud, None if cloud is None else geometry.batch).to(dtype)


def _convolve(convs: nn.Module, feat: Tensor, geometry: Geometry) -> Tensor:
    for conv in convs.children():
        feat = conv(geometry.pos, feat, geometry=geometry)
    return feat
