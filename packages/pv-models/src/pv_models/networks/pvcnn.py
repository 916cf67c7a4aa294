"""PVCNN for labelling points (Liu, Tang, Lin and Han, 2019)."""

from dataclasses import dataclass, fields

from torch import Tensor, nn

from pv_models.layers import Geometry, PVConv
from pv_models.layers.pvconv import Devoxelize
from pv_models.networks.pooled import Pooled, PooledConfig
from pv_models.sizes import Resolution, Width

Convs = tuple[tuple[Width, Resolution], ...]  # some PVConv layers in a row


@dataclass(frozen=True, kw_only=True)
class VoxelOptions:
    """The keywords of `PVConv`."""

    se: bool = False
    normalize: bool = True
    depth: int = 2
    kernel_size: int = 3
    devoxelize: Devoxelize = "trilinear"

    def pvconvs(self, in_channels: int, convs: Convs) -> nn.ModuleList:
        options = {field.name: getattr(self, field.name) for field in fields(VoxelOptions)}
        widths = in_channels, *(channels for channels, _ in convs)
        return nn.ModuleList(PVConv(before, *sizes, **options) for before, sizes in zip(widths, convs, strict=False))


@dataclass(frozen=True, kw_only=True)
class PVCNNConfig(PooledConfig, VoxelOptions):
    convs: Convs  # before `point`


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


class PVCNN(Pooled[PVCNNConfig]):
    def __init__(self, config: PVCNNConfig) -> None:
        super().__init__(c := config)
        if not c.convs:
            raise ValueError("convs needs at least one layer; without any, the network is a PointNet")
        self.convs = c.pvconvs(3 + c.in_channels, c.convs)
        self.add_trunk([channels for channels, _ in c.convs])

    def local(self, geometry: Geometry, feat: Tensor) -> tuple[list[Tensor], Tensor]:
        return [feat := conv(geometry.pos, feat, geometry=geometry) for conv in self.convs], feat
