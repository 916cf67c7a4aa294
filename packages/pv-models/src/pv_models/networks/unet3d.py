"""3D-UNet, the dense voxel baseline (Çiçek, Abdulkadir, Lienkamp, Brox and Ronneberger, 2016)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pv_models.layers import Dense, Geometry, VoxelUNet
from pv_models.networks.base import Network
from pv_models.networks.config import Config
from pv_models.sizes import Resolution, Width


@dataclass(frozen=True, kw_only=True)
class UNet3DConfig(Config):
    levels: tuple[tuple[Width, Width], ...] = ((32, 64), (64, 128), (128, 256), (256, 512))
    grid: Resolution = 96
    normalize: bool = True


PRESETS = {
    "shapenet": UNet3DConfig(in_channels=3, num_classes=50, categories=16, normalize=False),
    "s3dis": UNet3DConfig(in_channels=6, num_classes=13),
}


class UNet3D(Network[UNet3DConfig]):
    def __init__(self, config: UNet3DConfig) -> None:
        super().__init__(c := config)
        self.unet = VoxelUNet(3 + c.in_channels, c.levels, c.grid, normalize=c.normalize)
        self.logits = Dense(self.unet.out_channels + c.categories, c.num_classes, last=True)

    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Tensor:
        out = self.unet(geometry.pos, torch.cat([geometry.pos, feat], 1), geometry=geometry)
        cloud = self.with_category(out.new_empty(geometry.clouds, 0), category)
        return self.logits(out, cloud, geometry.batch, check=False).to(feat.dtype)
