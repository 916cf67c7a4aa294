"""A PIDS network's multiply-adds and parameters by formula, in microseconds and without building it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from pv_models.layers import Geometry
from pv_models.layers.pyramid import coarser, neighbours_within
from pv_models.networks.pids import STEM_KERNEL, PIDSConfig
from pv_nas.workloads.base import Description


class Level(NamedTuple):
    """The mean sizes of one level of the pyramid, in a batch."""

    points: float
    pairs: float  # of a point and a neighbour in the same level
    pooled: float  # of a point and a neighbour in the finer level


class _Operator(NamedTuple):
    stage: dict[str, Any]
    channels: int  # of its input
    inner: int
    level: int  # of its output
    strided: bool


@dataclass(frozen=True)
class Cost:
    """For descriptions that give the stem, stages, decoder and head, as those of the PIDS spaces do."""

    channels: int  # that the stem reads
    classes: int
    clouds: float
    levels: tuple[Level, ...]

    @classmethod
    def measure(cls, config: PIDSConfig, batches: Iterable[tuple[Tensor, Tensor]]) -> Self:
        """From any network of the space that is made for the data, and the pos and batch of some of its batches."""
        clouds, sizes = [], []
        for pos, batch in batches:
            clouds.append((geometry := Geometry(pos, batch)).clouds)
            sizes.append(list(_levels(config, geometry)))
        levels = tuple(map(Level._make, np.mean(sizes, 0).tolist()))
        return cls(1 + config.height + config.in_channels, config.num_classes, float(np.mean(clouds)), levels)

    def multiply_adds(self, description: Description, *, published: bool = False) -> float:
        """In a mean batch, as `profile` counts them; if `published`, only the linear layers', as the papers do."""
        finest = self.levels[0]
        linear, neighbours = 0.0, STEM_KERNEL * self.channels * (finest.pairs + finest.points * description["stem"])
        for stage, channels, inner, depth, strided in _operators(description):
            level, kernel = self.levels[depth], stage["kernel"]
            linear += (stage["expansion"] != 1) * self.levels[depth - strided].points * channels * inner
            linear += level.points * (inner * stage["width"] + (stage["order"] == 2) * 2 * kernel**2)
            neighbours += kernel * inner * (level.points + (level.pooled if strided else level.pairs))
        rows = finest.points if description.get("decoder") else self.clouds
        linear += rows * description["head"] * (stage["width"] + self.classes)
        return linear if published else linear + neighbours

    def parameters(self, description: Description) -> int:
        """All that are trained."""
        count = (STEM_KERNEL * self.channels + 2) * description["stem"]
        for stage, channels, inner, *_ in _operators(description):
            kernel = stage["kernel"]
            count += (stage["expansion"] != 1) * (channels + 2) * inner + (kernel + 2) * inner
            count += (inner + 2) * stage["width"] + (stage["order"] == 2) * 2 * kernel * (kernel + 1)
        return count + (stage["width"] + 1) * description["head"] + (description["head"] + 1) * self.classes


def _levels(config: PIDSConfig, finer: Geometry) -> Iterator[Level]:
    def pairs(source: Geometry, target: Geometry, depth: int) -> int:
        return int((neighbours_within(source, target, *config.reach(depth)).index >= 0).sum())

    for depth in range(1 + sum(stage.stride == 2 for stage in config.stages)):
        level = coarser(finer, config.cell * 2**depth).geometry
        yield Level(len(level.pos), pairs(level, level, depth), pairs(finer, level, depth - 1) if depth else 0)
        finer = level


def _operators(description: Description) -> Iterator[_Operator]:
    channels, skips = description["stem"], []
    for up, part in enumerate((description["stages"], description.get("decoder", ()))):
        for stage in part:
            if strided := stage["stride"] == 2:
                skips.append(channels)
            channels += skips.pop() if up else 0
            for _ in range(stage["depth"]):
                yield _Operator(stage, channels, int(channels * stage["expansion"]), len(skips), strided)
                channels, strided = stage["width"], False
