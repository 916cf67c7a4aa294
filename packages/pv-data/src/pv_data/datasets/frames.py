"""Frames of a lidar sensor, laid out as in SemanticKITTI: sequences/NAME/velodyne/*.bin and labels/*.label."""

import hashlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from pv_data.datasets.cache import Bar, Item, Prepared, prepare
from pv_data.datasets.kitti.velodyne import read_velodyne
from pv_data.datasets.text import visible
from pv_data.errors import PointDataError
from pv_data.files import naming

CORE = 0.75  # of a sphere's radius: nearer its edge, a point lacks context and does not count as covered


def find_sequences(root: Path) -> dict[str, Path]:
    """The folder of each sequence, by name. `root` is sequences/ or holds it."""
    folder = root if root.resolve().name == "sequences" else root / "sequences"
    return {path.name: path for path in visible(folder) if (path / "velodyne").is_dir() or (path / "labels").is_dir()}


def sweeps_in(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.suffix.lower() == ".bin"]


def label_file(sweep: Path) -> Path:
    return sweep.parent.parent / "labels" / f"{sweep.stem}.label"


def read_frame(sweep: Path) -> tuple[np.ndarray, np.ndarray]:
    """Points (N, 4) float32, and their ids (N,) uint16, without the instance in the upper half of a label."""
    points, path = read_velodyne(sweep), label_file(sweep)
    with naming(path):
        data = path.read_bytes()
    if len(data) != 4 * len(points):
        cause = f"has {len(data):,} bytes, but the {len(points):,} points of {sweep.name} need 4 each"
        raise PointDataError(path, f"{cause}; a label is a uint32, and a point is 4 float32")
    return points, np.frombuffer(data, "<u2")[::2]


def survey_frames(root: Path, sweeps: Mapping[str, Sequence[Path]], bar: Bar) -> Prepared:
    """Check every frame of these sequences. Each gives its "ids", the "counts" of their points, and a "crc32"."""

    def build(name: str) -> Iterator[Item]:
        for sweep in sweeps[name]:
            points, ids = read_frame(sweep)
            counts, crc = np.bincount(ids), zlib.crc32(ids.tobytes(), zlib.crc32(points.tobytes()))
            yield {"ids": np.flatnonzero(counts), "counts": counts[counts > 0], "crc32": np.array(crc)}

    units = {name: [*paths, *map(label_file, paths)] for name, paths in sweeps.items()}
    return prepare("frames", root, units, build, version=2, bar=bar)


def fingerprint(sweep: Path) -> str:
    return hashlib.sha256(read_velodyne(sweep).tobytes()).hexdigest()[:8]


def thin(pos: np.ndarray, cell: float, random: np.random.Generator) -> np.ndarray:
    """The row of one random point in each occupied cell."""
    order = random.permutation(len(pos))
    cells = (np.floor(pos[order] / cell).clip(-(2**20), 2**20 - 1) + 2**20).astype(np.int64)
    return order[np.unique(cells @ [2**42, 2**21, 1], return_index=True)[1]]


def covering_spheres(pos: np.ndarray, radius: float, random: np.random.Generator) -> Iterator[np.ndarray]:
    """The rows of spheres around random points, until every point has been in the core of one."""
    tree, covered = KDTree(pos, balanced_tree=False), np.zeros(len(pos), bool)
    for centre in random.permutation(len(pos)).tolist():
        if not covered[centre]:
            rows = np.array(tree.query_ball_point(pos[centre], radius, return_sorted=True))
            covered[rows[np.linalg.norm(pos[rows] - pos[centre], axis=1) <= CORE * radius]] = True
            yield rows
