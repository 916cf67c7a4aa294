"""The public benchmarks that `pv3d train` and `pv3d evaluate` recognise."""

import os
from collections.abc import Sequence
from pathlib import Path

from pv_data import PointDataError
from pv_data.datasets.text import visible
from pv_data.files import holds_scans, naming
from pv_models.datasets.base import Benchmark
from pv_models.datasets.kitti import Kitti
from pv_models.datasets.s3dis import S3DIS
from pv_models.datasets.shapenet import ShapeNet

BENCHMARKS: list[type[Benchmark]] = [ShapeNet, S3DIS, Kitti]


def recognise(data: Sequence[Path]) -> tuple[type[Benchmark], Path] | None:
    """The benchmark and its folder, if data names its download or the folder above that. None for users' own files."""
    for path in data:
        with naming(path):
            path.stat()
        if not path.is_dir() or holds_scans(path):
            continue
        found = _downloads([path]) or _downloads(visible(path))
        if len(found) > 1:
            raise PointDataError(path, f"holds several data sets; name one of {', '.join(f.name for _, f in found)}")
        if not found:
            titles = ", ".join(kind.title for kind in BENCHMARKS)
            raise PointDataError(path, f"no .las or .laz files in this folder, nor the layout of any of: {titles}")
        if len(data) > 1:
            raise PointDataError(path, f"is {found[0][0].title}, which cannot be mixed with other data")
        return found[0]
    return None


def _downloads(paths: Sequence[Path]) -> list[tuple[type[Benchmark], Path]]:
    folders = [path for path in paths if path.is_dir() and os.access(path, os.R_OK | os.X_OK)]
    return [(kind, folder) for folder in folders for kind in BENCHMARKS if kind.recognises(folder)]
