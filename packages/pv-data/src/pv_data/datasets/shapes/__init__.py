"""Shapes to classify: from a file in any of their formats to points in the unit ball."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from pv_data.datasets.arrays import read_array
from pv_data.datasets.cache import Bar, Item, Prepared, prepare
from pv_data.datasets.shapes.lists import read_point_list
from pv_data.datasets.shapes.meshes import read_off, sample_surface
from pv_data.datasets.text import visible
from pv_data.errors import PointDataError
from pv_data.files import SUFFIXES as LAS_SUFFIXES

SUFFIXES = (".off", ".xyz", ".txt", ".csv", ".pts", ".npy", *LAS_SUFFIXES)
POINTS = 10_000  # drawn from a mesh, and kept of a larger cloud


def shapes_in(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.suffix.lower() in SUFFIXES and not path.is_dir()]


def read_shape(path: Path) -> np.ndarray:
    """(N, 3) float32 in the unit ball, with N from 1 to `POINTS`. The same file always gives the same points."""
    suffix, random = path.suffix.lower(), np.random.default_rng(0)
    if suffix not in SUFFIXES:
        raise PointDataError(path, f"is not a shape; those end in {', '.join(SUFFIXES)}")
    if suffix == ".off":
        vertices, triangles = read_off(path)
        pos = sample_surface(vertices, triangles, POINTS, random)
    elif suffix == ".npy":
        if (pos := read_array(path)).ndim != 2 or pos.shape[1] < 3 or (len(pos) == 3 and pos.shape[1] > 16):
            raise PointDataError(path, f"expected a row of x, y, z for each point, not an array of shape {pos.shape}")
    else:
        pos = _read_las(path) if suffix in LAS_SUFFIXES else read_point_list(path)
    pos = pos[:, :3]
    if not len(pos):
        raise PointDataError(path, "has no points")
    if wrong := np.sum(~(np.abs(pos, dtype=float) < 1e30)):
        raise PointDataError(path, f"{wrong} coordinates are not finite, or beyond 1e30")
    return to_unit_ball(pos[random.choice(len(pos), POINTS, replace=False)] if len(pos) > POINTS else pos)


def to_unit_ball(pos: np.ndarray) -> np.ndarray:
    """float32, centred in float64, with the furthest point at 1."""
    pos = pos - pos.mean(0, dtype=float)
    return (pos / (np.linalg.norm(pos, axis=1).max() or 1)).astype(np.float32)


def shape_item(pos: np.ndarray, name: str) -> Item:
    """For the cache: "pos", the name of its "class", and a "digest" that tells copies of a shape."""
    return {"pos": pos, "class": np.array(name), "digest": np.array(hashlib.sha256(pos.tobytes()).hexdigest()[:12])}


def prepare_shapes(
    root: Path, split: str, files: Mapping[str, Sequence[Path]], bar: Bar, *, y_up: bool = False
) -> Prepared:
    """The `shape_item` of each class's files, with z up."""

    def build(unit: str) -> Iterator[Item]:
        name = unit.partition("/")[2]
        return (shape_item(stand_up(pos) if y_up else pos, name) for pos in map(read_shape, files[name]))

    units = {f"{split}/{name}": paths for name, paths in files.items()}
    return prepare("shapes", root, units, build, version=(1, y_up), bar=bar)


def stand_up(pos: np.ndarray) -> np.ndarray:
    """Turn a shape about x, so that what was y is z."""
    return pos[:, [0, 2, 1]] * np.array([1, -1, 1], pos.dtype)


def _read_las(path: Path) -> np.ndarray:
    from pv_data.classes import is_usable
    from pv_data.io import LasReader  # here, as the benchmarks are read without laspy

    with LasReader(path) as file:
        stride = 1 + file.points // 1_000_000  # bounds the memory
        parts = [np.column_stack([c.X, c.Y, c.Z])[is_usable(c)][::stride] * file.step for c in file.chunks()]
    return np.concatenate([np.empty((0, 3)), *parts])
