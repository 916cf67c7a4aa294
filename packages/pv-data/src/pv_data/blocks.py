"""Blocks: the square columns of points that a network sees one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pv_data import heights
from pv_data.fields import FIELDS

# Every length is a whole number of thinning cells, so that all the grids line up.
BLOCK = 96
CORE = 64  # the middle of a block, which it labels; the rest is context
MARGIN = (BLOCK - CORE) // 2
RELIEF = 4  # a cell of the height raster


@dataclass(frozen=True)
class Preparation:
    """How scans become a model's input. It is saved with the model."""

    block: float  # side, in metres
    fields: tuple[str, ...]

    def __post_init__(self) -> None:
        if not 0.1 <= self.block <= 1000:
            raise ValueError(f"the block size must lie between 0.1 and 1000 m, not {self.block}")
        if not set(self.fields) <= set(FIELDS) or len(set(self.fields)) < len(self.fields):
            raise ValueError(f"fields must be some of {', '.join(FIELDS)}, not {', '.join(self.fields)}")

    @property
    def cell(self) -> float:
        """The side of a thinning cell, in metres."""
        return self.block / BLOCK

    @property
    def channels(self) -> int:
        return heights.CHANNELS + sum(FIELDS[name].channels for name in self.fields)

    @property
    def dimensions(self) -> list[str]:
        return [dimension for name in self.fields for dimension in FIELDS[name].dimensions]

    @property
    def dtype(self) -> np.dtype:
        """Of thinned points. Lengths are in cells, from the corner of the scan."""
        values = ("values", "u2", (len(self.dimensions),))
        columns = [("pos", "f8", (3,)), ("heights", "f4", (heights.CHANNELS,)), values, ("code", "u1")]
        return np.dtype(columns, align=True)

    def columns(self) -> Iterator[tuple[str, slice]]:
        """Each field, and where it lies in a point's values."""
        start = 0
        for name in self.fields:
            yield name, slice(start, start := start + len(FIELDS[name].dimensions))


class Block(NamedTuple):
    pos: np.ndarray  # (N, 3) float32, in block sides from the middle
    feat: np.ndarray  # (N, channels) float32
    codes: np.ndarray  # (N,) uint8, as in the file
    rows: np.ndarray  # (N,) where its points are among those it was cut from
    core: np.ndarray  # (N,) bool: the points that it labels


def cut_block(points: np.ndarray, rows: np.ndarray, corner: np.ndarray, preparation: Preparation) -> Block:
    """The block around the core that starts at corner (2,), from the rows of the thinned points that lie in it."""
    points = points.take(rows)
    # Column by column in memory: NumPy is several times slower along rows as short as these.
    pos, values = np.asfortranarray(points["pos"]), points["values"].astype(np.float32, order="F")
    core = within(pos, corner, CORE)
    pos = (pos - [*(corner + CORE / 2), np.median(pos[:, 2])]).astype(np.float32) / BLOCK
    # Centimetres matter near the ground, and metres high above it.
    height = np.ascontiguousarray(points["heights"]).clip(-BLOCK, 2 * BLOCK)
    feat = [np.copysign(np.log(1 + 6 * np.abs(height)), height) / 3]
    feat += [FIELDS[name].encode(values[:, columns]) for name, columns in preparation.columns()]
    # Clipped, a stray point cannot shift the block's mean far.
    return Block(pos.clip(-1, 1), np.hstack(feat), points["code"], rows, core)


def within(pos: np.ndarray, corner: np.ndarray, side: float) -> np.ndarray:
    """Which of pos (N, 2 or more) lie in a square, seen from above."""
    x, y = pos[:, 0], pos[:, 1]
    return (x >= corner[0]) & (x < corner[0] + side) & (y >= corner[1]) & (y < corner[1] + side)
