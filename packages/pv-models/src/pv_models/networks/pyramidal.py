"""The plan that KPConv's networks and PIDS share: down the point pyramid, and for labels on points up again."""

import math
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import torch
from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import MLP, Dense, Dropout
from pv_models.layers.geometry import Geometry
from pv_models.layers.kpconv import KPConv
from pv_models.layers.neighbours import take
from pv_models.layers.pieces import in_pieces, piece_rows
from pv_models.layers.pyramid import REACH, coarser, nearest_rows
from pv_models.networks.base import Network
from pv_models.networks.config import Config, Labels
from pv_models.sizes import Width

MAX_LAYERS, MAX_LEVELS = 256, 16


@dataclass(frozen=True, kw_only=True)
class PyramidConfig(Config):
    cell: float  # of the finest level, in the unit of the positions. Each further level doubles it
    neighbours: tuple[int, ...]  # the most that a point has at each level. The last serves any further ones
    height: bool = False  # whether z is an input; otherwise positions matter only relative to each other
    point: tuple[Width, ...] = ()  # an MLP on each point's feat, which the head reads beside the features of its cell
    dropout: float = 0.0  # in the head
    decoder: tuple[object, ...] = ()  # a step for each level but the coarsest. Without any, it is a classifier

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 < self.cell < math.inf and self.neighbours):
            raise ValueError("cell must be positive, and neighbours needs at least one number")

    @property
    def labels(self) -> Labels:
        return "points" if self.decoder else "clouds"

    def check_size(self, levels: int, layers: int) -> None:
        if levels > MAX_LEVELS or layers > MAX_LAYERS:
            raise ValueError(f"a network has at most {MAX_LEVELS} levels and {MAX_LAYERS} blocks")
        if len(self.decoder) not in (0, levels - 1):
            raise ValueError(f"decoder needs a step for each of the {levels - 1} strides, but has {len(self.decoder)}")

    def reach(self, level: int) -> tuple[float, int]:
        """The radius of a level's neighbourhoods, and the most points in one."""
        return REACH * self.cell * 2**level, self.neighbours[: level + 1][-1]

    def scaled(self, width: float, resolution: float) -> Self:
        return replace(super().scaled(width, resolution), cell=self.cell / resolution)


P = TypeVar("P", bound=PyramidConfig)


class Pyramidal(Network[P]):
    """A family supplies `up`, and fills `encoder` with each level's blocks, of which the first steps down to it."""

    def __init__(self, config: P, stem: int, kernel: int, slope: float) -> None:
        super().__init__(c := config)
        self.point = MLP(c.in_channels, c.point if c.in_channels else ())
        channels, (radius, neighbours) = 1 + c.height + self.point.out_channels + c.categories, c.reach(0)
        self.stem = KPConv(channels, stem, radius, kernel, neighbours, slope)
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        self.own_channels = self.point.out_channels if c.point and c.decoder else 0

    def add_head(self, in_channels: int, hidden: int) -> None:
        self.head = Dense(self.own_channels + in_channels, hidden, norm=False, slope=self.stem.slope)
        self.dropout, self.logits = Dropout(self.config.dropout), Dense(hidden, self.config.num_classes, last=True)

    def up(self, step: nn.Module, feat: Tensor, rows: Tensor, skip: Tensor, level: Geometry) -> Tensor:
        """The features of a level, from its skip and from these rows of the coarser level's feat."""
        raise NotImplementedError

    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Tensor:
        c, dtype, own, skips = self.config, feat.dtype, self.point(feat), []
        level, cells = coarser(geometry, c.cell)
        pooled = cells.pool(own, "max" if c.point else "mean")
        heights = [level.pos[:, 2:].to(pooled.dtype)] if c.height else []
        feat = torch.cat([pooled.new_ones(len(pooled), 1), *heights, pooled], 1)
        feat = self.with_category(feat, None if category is None else category[level.batch])
        feat = self.stem(level.pos, feat, geometry=level)
        for depth, stage in enumerate(self.encoder):
            blocks = list(stage.children())
            if depth:
                skips += [(feat, level)] * bool(c.decoder)
                target = coarser(level, c.cell * 2**depth).geometry
                feat, level = blocks.pop(0)(level.pos, feat, geometry=level, target=target), target
            for block in blocks:
                feat = block(level.pos, feat, geometry=level)
        if not c.decoder:
            return self._classify(pv_ops.segment_mean(feat, level.offsets, check=False)).to(dtype)

        for step in self.decoder:
            coarse, (skip, level) = level, skips.pop()
            feat = self.up(step, feat, nearest_rows(coarse, level), skip, level)
            level.forget()
        if self.own_channels:
            return self._classify(own, feat, cells.cell).to(dtype)
        piece = None if self.training else piece_rows(feat, 4 * self.head.weight.shape[1])
        return take(in_pieces(lambda rows: self._classify(feat[rows]), len(feat), piece), cells.cell).to(dtype)

    def _classify(self, *inputs: Tensor) -> Tensor:
        return self.logits(self.dropout(self.head(*inputs, check=False)))
