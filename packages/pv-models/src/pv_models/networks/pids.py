"""PIDS networks (Zhang, Ma, Yan, Li and Chen, 2023): stages of point operators, as a search chooses them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from pv_models.layers import Geometry
from pv_models.layers.dense import draw_normal
from pv_models.layers.neighbours import take
from pv_models.layers.point_operator import PointOperator
from pv_models.networks.kpconv import BLOCKS, SHAPES, SWEEPS
from pv_models.networks.pyramidal import Pyramidal, PyramidConfig
from pv_models.sizes import Width

STEM_KERNEL = 7


@dataclass(frozen=True)
class Stage:
    """`depth` operators. Only the first changes the width, or with stride 2 the level."""

    kernel: int
    expansion: float
    depth: int
    width: int
    order: int = 1
    stride: int = 1

    def __post_init__(self) -> None:
        if not (self.depth > 0 and 0 < self.width <= 2**16 and 0 < self.expansion <= 64 and self.stride in (1, 2)):
            raise ValueError("a stage needs a positive depth, a width to 65,536, an expansion to 64 and stride 1 or 2")

    def widened(self, factor: float) -> "Stage":
        return self if factor == 1 else replace(self, width=4 * max(round(factor * self.width / 4), 1))


@dataclass(frozen=True, kw_only=True)
class PIDSConfig(PyramidConfig):
    stem: Width
    stages: tuple[Stage, ...]
    decoder: tuple[Stage, ...] = ()
    head: int = 1024
    drop_connect: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "stages", "decoder":  # which may come straight from JSON
            stages = (Stage(**stage) if isinstance(stage, dict) else stage for stage in getattr(self, name))
            object.__setattr__(self, name, tuple(stages))
        if min(self.stem, self.head) < 1 or any(stage.stride != 1 for stage in self.decoder):
            raise ValueError("stem and head must be positive, and the decoder's stages have no stride")
        strides = sum(stage.stride == 2 for stage in self.stages)
        self.check_size(1 + strides, sum(stage.depth for stage in (*self.stages, *self.decoder)))

    def scaled(self, width: float, resolution: float) -> Self:
        stages, decoder = (tuple(stage.widened(width) for stage in part) for part in (self.stages, self.decoder))
        return replace(super().scaled(width, resolution), stages=stages, decoder=decoder)


def _preset(data: dict[str, Any], stem: int, *rows: tuple[int, int, int, int, int]) -> PIDSConfig:
    """From the kernel, expansion, depth, width and order of the seven stages, and then of the decoder's."""
    stages = tuple(Stage(*row, stride) for row, stride in zip(rows, (1, 2, 2, 2, 1, 2, 1), strict=False))
    return PIDSConfig(**data, decoder=tuple(Stage(*row) for row in rows[7:]), stem=stem, stages=stages)


def _hand_crafted(order: int) -> list[tuple[int, int, int, int, int]]:
    """After MobileNetV2."""
    down = (1, 1, 16), (3, 2, 24), (3, 3, 32), (3, 4, 64), (3, 3, 96), (3, 3, 160), (3, 1, 320)
    up = (1, 1, 96), (1, 1, 64), (1, 1, 32), (1, 1, 24)
    return [(7, *sizes, order if number else 1) for number, sizes in enumerate((*down, *up))]


PRESETS = {
    "semantickitti": _preset(
        SWEEPS,
        16,
        (13, 1, 1, 16, 1),
        (13, 4, 2, 16, 1),
        (13, 4, 2, 32, 2),
        (13, 4, 3, 40, 2),
        (7, 4, 2, 40, 1),
        (13, 2, 3, 64, 2),
        (7, 4, 1, 160, 1),
        (13, 2, 1, 64, 1),
        (13, 2, 1, 40, 1),
        (7, 2, 1, 24, 1),
        (5, 2, 1, 24, 1),
    ),
    "semantickitti_first": _preset(SWEEPS, 16, *_hand_crafted(1)),
    "semantickitti_second": _preset(SWEEPS, 16, *_hand_crafted(2)),
    "modelnet40": _preset(
        SHAPES,
        32,
        (7, 1, 1, 16, 1),
        (5, 2, 2, 16, 1),
        (13, 2, 2, 32, 2),
        (7, 4, 2, 40, 2),
        (13, 3, 1, 40, 1),
        (13, 4, 2, 96, 2),
        (13, 4, 1, 160, 2),
    ),
    "modelnet40_first": _preset(SHAPES, 32, *_hand_crafted(1)[:7]),
    "modelnet40_second": _preset(SHAPES, 32, *_hand_crafted(2)[:7]),
    "scan": PIDSConfig(
        **BLOCKS,
        decoder=(Stage(7, 1, 1, 48), Stage(7, 1, 1, 32), Stage(7, 1, 1, 32)),
        stem=32,
        stages=(
            Stage(13, 1, 1, 32, stride=2),
            Stage(13, 2, 1, 32),
            Stage(13, 2, 2, 48, stride=2),
            Stage(13, 2, 2, 64, stride=2),
        ),
        head=32,
    ),
}


class PIDS(Pyramidal[PIDSConfig]):
    def __init__(self, config: PIDSConfig) -> None:
        super().__init__(c := config, c.stem, STEM_KERNEL, 0.0)
        self.encoder.append(blocks := nn.ModuleList())
        channels, skips = c.stem, []
        for stage in c.stages:
            if stage.stride == 2:
                skips.append(channels)
                self.encoder.append(blocks := nn.ModuleList())
            blocks.extend(self._operators(stage, channels, len(skips)))
            channels = stage.width
        for stage in c.decoder:
            self.decoder.append(self._operators(stage, channels + skips.pop(), len(skips)))
            channels = stage.width
        self.add_head(channels, c.head)
        for layer, variance in (self.stem, 1 / (STEM_KERNEL * c.stem)), (self.head, 1 / c.head), (self.logits, 1e-4):
            draw_normal(layer.weight, variance)
        for layer in self.head, self.logits:
            nn.init.zeros_(layer.bias)

    def up(self, step: nn.Module, feat: Tensor, rows: Tensor, skip: Tensor, level: Geometry) -> Tensor:
        feat = torch.cat([take(feat, rows), skip], 1)
        for operator in step.children():
            feat = operator(level.pos, feat, geometry=level)
        return feat

    def _operators(self, stage: Stage, channels: int, level: int) -> nn.ModuleList:
        operators, c = nn.ModuleList(), self.config
        for number in range(stage.depth):
            radius, neighbours = c.reach(level - (stage.stride == 2 and number == 0))
            sizes = stage.width if number else channels, stage.width, radius, stage.kernel, stage.expansion
            operators.append(PointOperator(*sizes, stage.order, neighbours, c.drop_connect))
        return operators
