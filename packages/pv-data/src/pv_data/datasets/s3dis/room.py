"""A room, stored once, and its windows as lists of its rows."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from pv_data.datasets.s3dis.windows import MAX_EXTENT_M, cut_windows
from pv_data.errors import PointDataError

_LANDMARKS = 64  # points that stand for a window. Its rows are shuffled, so its first are spread over it


class Room(NamedTuple):
    pos: np.ndarray  # (N, 3) float32, in metres from the room's lowest corner
    colour: np.ndarray  # (N, 3) uint8
    label: np.ndarray  # (N,) uint8
    extent: np.ndarray  # (3,) float32, positive
    rows: np.ndarray  # int32: the points of every window, one window after another
    bounds: np.ndarray  # (W + 1,): where each window starts in rows
    centres: np.ndarray  # (W, 2) float32: of each window's block

    @classmethod
    def of(
        cls, pos: np.ndarray, colour: np.ndarray, label: np.ndarray, windows: Iterable[tuple[np.ndarray, np.ndarray]]
    ) -> "Room":
        """From each window's rows and centre."""
        rows, centres = zip(*windows, strict=True)
        extent = np.array([column.max() or 1 for column in pos.T], np.float32)
        bounds = np.cumsum([0, *map(len, rows)])
        joined = np.concatenate(rows, dtype=np.int32)
        return cls(pos.astype(np.float32), colour, label, extent, joined, bounds, np.array(centres, np.float32))

    @classmethod
    def cut(cls, pos: np.ndarray, colour: np.ndarray, label: np.ndarray, rng: np.random.Generator) -> "Room":
        return cls.of(pos, colour, label, cut_windows(pos, rng))

    def window(self, index: int) -> np.ndarray:
        return self.rows[self.bounds[index] : self.bounds[index + 1]]

    def draw(self, index: int, points: int, rng: np.random.Generator) -> np.ndarray:
        """So many rows of a window, with replacement only if it has fewer."""
        rows = self.window(index)
        return rng.choice(rows, points, replace=len(rows) < points)

    def covering(self) -> list[np.ndarray]:
        """The rows of each window, followed by any nearby points that are in no window."""
        windows = [self.window(index) for index in range(len(self.centres))]
        held = np.zeros(len(self.pos), bool)
        held[self.rows] = True
        lost = np.flatnonzero(~held).astype(np.int32)
        landmarks = np.concatenate([np.resize(rows[:_LANDMARKS], _LANDMARKS) for rows in windows])
        home = KDTree(self.pos[landmarks]).query(self.pos[lost])[1] // _LANDMARKS
        extra = np.split(lost[home.argsort(kind="stable")], np.bincount(home, minlength=len(windows)).cumsum()[:-1])
        return list(map(np.concatenate, zip(windows, extra, strict=True)))

    def inputs(self, index: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These points as a network sees them in a window, in float32.

        Returns:
            pos (K, 3), with x and y from the block's centre, and feat (K, 6): colour, then place in the room, 0 to 1.
        """
        pos = self.pos.take(rows, 0)
        feat = np.concatenate([self.colour.take(rows, 0) / np.float32(255), pos / self.extent], 1)
        pos[:, :2] -= self.centres[index]
        return pos, feat


def split_columns(table: np.ndarray, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """pos (N, 3) float64 and colour (N, 3) uint8 of a finite table (N, 6)."""
    colour = table[:, 3:].clip(0, 255).astype(np.uint8)
    if (wrong := colour != table[:, 3:]).any():
        row = wrong.any(1).argmax()
        found = " ".join(f"{value:g}" for value in table[row, 3:])
        raise PointDataError(path, f"point {row + 1}: expected a colour in whole numbers from 0 to 255, not {found}")
    return table[:, :3].astype(np.float64), colour


def to_origin(pos: np.ndarray, path: Path) -> np.ndarray:
    """Shift pos, in place, so that its minimum is 0."""
    pos -= [column.min() for column in pos.T]
    if (extent := pos.max()) > MAX_EXTENT_M:
        raise PointDataError(path, f"spans {extent:g}, but a room is in metres and spans at most {MAX_EXTENT_M}")
    return pos
