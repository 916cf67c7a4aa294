"""PointNet (Qi, Su, Mo and Guibas, 2017): its classifier, and its segmenters as PVCNN's authors build them."""

from dataclasses import dataclass

from torch import Tensor, nn

from pv_models.layers import MLP, Geometry, TNet
from pv_models.networks.pooled import Pooled, PooledConfig
from pv_models.sizes import Width


@dataclass(frozen=True, kw_only=True)
class PointNetConfig(PooledConfig):
    stem: tuple[Width, ...]  # the layers before `point`
    transforms: bool = False  # a T-Net before them, and one after

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.stem:
            raise ValueError("stem needs at least one layer")


PRESETS = {
    "shapenet": PointNetConfig(
        in_channels=0,
        num_classes=50,
        categories=16,
        stem=(64, 128, 128),
        point=(512, 2048),
        cloud=(),
        head=(256, 256, 128),
        dropout=(0.2, 0.2, 0.0),
    ),
    "s3dis": PointNetConfig(
        in_channels=6,
        num_classes=13,
        stem=(64, 64, 64),
        point=(128, 1024),
        cloud=(256, 128),
        skips=(4,),
        head=(512, 256),
        dropout=(0.0, 0.3),
    ),
    "modelnet40": PointNetConfig(
        in_channels=0,
        num_classes=40,
        stem=(64, 64),
        transforms=True,
        point=(64, 128, 1024),
        cloud=(),
        skips=(),
        head=(512, 256),
        dropout=(0.3, 0.3),
    ),
}


class PointNet(Pooled[PointNetConfig]):
    def __init__(self, config: PointNetConfig) -> None:
        super().__init__(config)
        self.stem = MLP(3 + config.in_channels, config.stem)
        sizes = (3 + config.in_channels, config.stem[-1]) if config.transforms else ()
        self.transforms = nn.ModuleList(TNet(size, identity=config.labels == "clouds") for size in sizes)
        self.add_trunk(config.stem)
        self.capturable = not config.transforms

    def local(self, geometry: Geometry, feat: Tensor) -> tuple[list[Tensor], Tensor]:
        if self.transforms:
            feat = self.transforms[0](feat, geometry)
        outputs = [feat := layer(feat) for layer in self.stem]
        return outputs, self.transforms[1](feat, geometry) if self.transforms else feat
