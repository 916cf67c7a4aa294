"""One file, sorted into buckets and handed out region by region, thinned and with its heights."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pv_data import heights
from pv_data.blocks import CORE, MARGIN, RELIEF, Block, Preparation, cut_block, within
from pv_data.buckets import Buckets, group, keys_between, pack
from pv_data.classes import is_usable
from pv_data.errors import PointDataError
from pv_data.io import LasReader

MAX_POINTS = 2_000_000_000
MAX_SPAN = 2**30  # cells
REGION = 8 * CORE  # changes memory and speed, but no label
BUCKET = 2 * CORE
HALO = MARGIN + heights.REACH * RELIEF


class Region(NamedTuple):
    points: np.ndarray  # thinned, of Preparation.dtype, ascending in x cell; includes a margin
    inside: np.ndarray  # which of them are not in the margin
    sources: np.ndarray  # the place in the file of each point of the region, without the margin
    owner: np.ndarray  # the thinned point that stands for it

    def blocks(self, preparation: Preparation) -> Iterator[Block]:
        """Blocks whose cores hold each inside point once. Their rows refer to `points`."""
        cells = np.floor(self.points["pos"][:, :2]).astype(np.int64)
        cores, (x, y) = cells[self.inside] // CORE, np.ascontiguousarray(cells.T)
        for corner in cores[np.unique(pack(cores), return_index=True)[1]] * CORE:
            start, end = x.searchsorted([corner[0] - MARGIN, corner[0] + CORE + MARGIN])
            rows = start + np.flatnonzero(
                (y[start:end] >= corner[1] - MARGIN) & (y[start:end] < corner[1] + CORE + MARGIN)
            )
            yield cut_block(self.points, rows, corner, preparation)


class Scan:
    """The usable points of a file: those neither withheld nor marked as noise. Close it after use.

    All arithmetic starts from the file's integers, less their minimum. So nothing depends on where the scan lies,
    on the order of its points, or on the points left out.

    Attributes:
        codes: (N,) uint8, the class code of every point in the file.
        usable: (N,) bool.
        corner: (2,), in cells: the place on the map from which positions are counted.
        blank_fields: the preparation's fields that are zero at every usable point.
    """

    def __init__(
        self,
        reader: LasReader,
        preparation: Preparation,
        advance: Callable[[int], None] = lambda points: None,
    ) -> None:
        check_readable(reader, preparation)
        names = preparation.dimensions
        self.preparation = preparation
        self.codes, self.usable = np.empty(reader.points, np.uint8), np.empty(reader.points, bool)
        self._step = np.abs(reader.step) / preparation.cell  # cells per integer
        self._side = np.clip(BUCKET / self._step[:2], 1, 2**32).astype(np.int64)
        self._origin = np.full(3, 2**31)
        self._buckets = Buckets(
            np.dtype(
                [("xyz", "i4", (3,)), ("index", "u4"), ("values", "u2", (len(names),)), ("code", "u1")], align=True
            )
        )
        start, recorded = 0, np.zeros(len(names), bool)
        for chunk in reader.chunks():
            records = np.empty(len(chunk), self._buckets.dtype)
            records["index"] = np.arange(start, start + len(chunk))
            records["code"] = self.codes[start : start + len(chunk)] = chunk.classification
            for axis, name in enumerate("XYZ"):
                records["xyz"][:, axis] = chunk[name] if reader.step[axis] > 0 else ~chunk[name]
            for column, name in enumerate(names):
                records["values"][:, column] = chunk[name]
            usable = self.usable[start : start + len(chunk)] = is_usable(chunk)
            records = records.compress(usable)
            if len(records):
                self._origin = np.minimum(self._origin, [axis.min() for axis in records["xyz"].T])
                recorded |= np.array([column.any() for column in records["values"].T], bool)
                self._buckets.add(records["xyz"][:, :2] // self._side, records)
            start += len(chunk)
            advance(len(chunk))
        blank = [name for name, columns in preparation.columns() if not recorded[columns].any()]
        self.blank_fields = blank if self.usable.any() else []
        self.corner = ((self._origin + reader.header.offsets / np.abs(reader.header.scales)) * self._step)[:2]
        if any((self._bounds(key)[1] > MAX_SPAN).any() for key in self._buckets.spans):
            raise PointDataError(reader.path, f"its points are over {MAX_SPAN * preparation.cell:,.0f} m apart")

    def regions(self) -> Iterator[Region]:
        """Regions that together hold each usable point once."""
        touched: set[tuple[int, ...]] = set()
        for key in self._buckets.spans:
            touched.update(keys_between(*(self._bounds(key).clip(0) // REGION)))
        for region in sorted(touched):
            if found := self._region(np.array(region) * REGION):
                yield found

    def close(self) -> None:
        self._buckets.close()

    def _bounds(self, key: tuple[int, ...]) -> np.ndarray:
        """(2, 2): the lowest and highest x and y that a bucket can hold, in cells."""
        first = np.array(key) * self._side - self._origin[:2]
        return np.stack([first, first + self._side - 1]) * self._step[:2]

    def _region(self, corner: np.ndarray) -> Region | None:
        side = (REGION + 2 * HALO) // RELIEF
        relief, kept = heights.Relief(side), []

        def relief_cell(pos: np.ndarray) -> np.ndarray:
            x, y = ((pos[:, axis].astype(np.int64) - (corner[axis] - HALO)) // RELIEF for axis in (0, 1))
            return x * side + y

        box = np.stack([corner - HALO, corner + REGION + HALO]) / self._step[:2] + self._origin[:2]
        for key in keys_between(*((box + np.array([[-1], [1]])).clip(-(2**31), 2**31) // self._side)):
            if key in self._buckets.spans:  # one at a time: the halo's points are never all in memory
                records = self._buckets.get([key])
                pos = self._position(records)
                near = within(pos, corner - HALO, REGION + 2 * HALO)
                relief.add(relief_cell(pos)[near], pos[:, 2][near])
                kept.append(records.compress(within(pos, corner - MARGIN, REGION + 2 * MARGIN)))
        records = np.concatenate(kept, dtype=self._buckets.dtype)
        pos = self._position(records)
        inside = within(pos, corner, REGION)
        if not inside.any():
            return None

        chosen, owner = _thin(pos, corner - MARGIN, [*(records["xyz"] - self._origin).T, *records["values"].T])
        points = np.empty(len(chosen), self.preparation.dtype)
        points["pos"] = pos = pos.take(chosen, 0)
        points["heights"] = relief.heights(relief_cell(pos), pos[:, 2])
        points["values"], points["code"] = records["values"].take(chosen, 0), records["code"][chosen]
        return Region(points, inside[chosen], records["index"][inside], owner[inside])

    def _position(self, records: np.ndarray) -> np.ndarray:
        return (records["xyz"].astype(np.float64, order="F") - self._origin) * self._step


def check_readable(reader: LasReader, preparation: Preparation) -> None:
    """Raise for all that the header shows would keep a file from being prepared."""
    if not 0 < reader.points <= MAX_POINTS:
        cause = f"has more than {MAX_POINTS:,} points; split it" if reader.points else "has no points"
        raise PointDataError(reader.path, cause)
    if missing := [name for name in preparation.dimensions if name not in reader.fields]:
        raise PointDataError(reader.path, f"has no {', '.join(missing)}, which the model needs")
    if not (np.abs(reader.step) < 1000).all():
        raise PointDataError(reader.path, f"unusable scale {reader.header.scales.tolist()}")


def count_points(paths: Iterable[Path], preparation: Preparation, units: str | None = None) -> int:
    """The points in all the files, from their headers. Raises as `check_readable` does, before any long work."""
    points = 0
    for path in paths:
        with LasReader(path, units) as reader:
            check_readable(reader, preparation)
            points += reader.points
    return points


def _thin(pos: np.ndarray, corner: np.ndarray, columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Keep one point in each cell, which is half as tall as it is wide. Also give each point its cell's number.

    The point kept has the smallest hash of the columns: a fair pick that does not depend on the order.
    """
    x, y = (pos[:, axis].astype(np.int64) - corner[axis] for axis in (0, 1))
    z = (2 * pos[:, 2]).clip(max=2**32 - 1).astype(np.int64)
    order, starts = group(x << 48 | y << 32 | z)
    cell = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
    rank = np.zeros(len(pos), np.uint64)
    for column in columns:
        rank = (rank ^ rank >> 29 ^ column.astype(np.uint64)) * 0x9E3779B97F4A7C15
    rank = rank[order]
    best = rank == np.minimum.reduceat(rank, starts)[cell]
    chosen, owner = np.empty(len(starts), np.int64), np.empty(len(order), np.int64)
    chosen[cell[best]], owner[order] = order[best], cell
    return chosen, owner
