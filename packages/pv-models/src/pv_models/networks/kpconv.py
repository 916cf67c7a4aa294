"""KP-CNN for labelling clouds and KP-FCNN for labelling points (Thomas et al., 2019), with rigid kernels."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from pv_models.layers import Dense, Geometry
from pv_models.layers.kpconv import KPResidual
from pv_models.networks.pyramidal import Pyramidal, PyramidConfig
from pv_models.sizes import Width


@dataclass(frozen=True, kw_only=True)
class KPConfig(PyramidConfig):
    stem: Width
    levels: tuple[tuple[Width, ...], ...]  # the residual blocks that end at each level
    decoder: tuple[Width, ...] = ()
    head: Width
    kernel: int = 15
    slope: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.levels and all(self.levels[1:])):
            raise ValueError("levels needs at least one level, and a block at each but the first")
        self.check_size(len(self.levels), sum(map(len, self.levels)))


# The limits on neighbours are the 90th percentiles of real clouds.
SHAPES: dict[str, Any] = {"in_channels": 0, "num_classes": 40, "cell": 0.02, "neighbours": (23, 35, 45, 44, 39)}
SWEEPS: dict[str, Any] = SHAPES | {"num_classes": 19, "cell": 0.06, "neighbours": (27, 31, 32, 32, 30), "height": True}
# Blocks are thinned to cells of 1/96. The pyramid starts coarser, and `point` tells the points of a cell apart.
BLOCKS: dict[str, Any] = {"in_channels": 11, "num_classes": 3, "cell": 1 / 32, "neighbours": (20,), "point": (16,)}

_FCNN = KPConfig(
    **SWEEPS,
    decoder=(1024, 512, 256, 128),
    stem=64,
    levels=((128,), (128, 256, 256), (256, 512, 512), (512, 1024, 1024), (1024, 2048)),
    head=128,
)
PRESETS = {
    "semantickitti": _FCNN,
    # The baseline in the tables of PIDS.
    "semantickitti_pids": replace(
        _FCNN, levels=((128,), *((width,) * 3 for width in (256, 512, 1024, 2048))), head=1024, slope=0.0
    ),
    "modelnet40": KPConfig(
        **SHAPES,
        stem=32,
        levels=((64,), *((width, 2 * width, 2 * width) for width in (64, 128, 256, 512))),
        head=1024,
    ),
    "scan": KPConfig(
        **BLOCKS,
        decoder=(96, 64, 32),
        stem=32,
        levels=((), (64, 64), (96, 96), (128, 128)),
        head=32,
        kernel=13,
    ),
}


class KPNet(Pyramidal[KPConfig]):
    def __init__(self, config: KPConfig) -> None:
        super().__init__(c := config, c.stem, c.kernel, c.slope)
        channels, skips = c.stem, []
        for level, widths in enumerate(c.levels):
            self.encoder.append(blocks := nn.ModuleList())
            for number, width in enumerate(widths):
                radius, neighbours = c.reach(level if number else max(level - 1, 0))
                blocks.append(KPResidual(channels, width, radius, c.kernel, neighbours, c.slope))
                channels = width
            skips.append(channels)
        for width, skip in zip(c.decoder, reversed(skips[:-1]), strict=False):
            self.decoder.append(Dense(skip + channels, width, bias=False, slope=c.slope))
            channels = width
        self.add_head(channels, c.head)

    def up(self, step: nn.Module, feat: Tensor, rows: Tensor, skip: Tensor, level: Geometry) -> Tensor:
        return step(skip, feat, rows, check=False)  # which multiplies the coarse features before it copies them
