"""The public benchmarks, and the layouts of users' own data, that `pv3d train` and `pv3d evaluate` recognise."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from pv_data import PointDataError
from pv_data.datasets.text import visible
from pv_data.files import holds_scans, naming
from pv_models.datasets.base import Benchmark
from pv_models.datasets.frames import OwnFrames, SemanticKitti
from pv_models.datasets.kitti import Kitti
from pv_models.datasets.s3dis import S3DIS
from pv_models.datasets.shapenet import ShapeNet
from pv_models.datasets.shapes import ClassFolders, ModelNet

BENCHMARKS: list[type[Benchmark]] = [ShapeNet, S3DIS, Kitti, ModelNet, SemanticKitti]
_OWN: list[type[Benchmark]] = [OwnFrames, ClassFolders]
KINDS = {kind.name: kind for kind in BENCHMARKS + _OWN}

Found = tuple[type[Benchmark], Path]


def recognise(data: Sequence[Path], meant: str | None = None, *, classifying: bool = False) -> Found | None:
    """The kind of data and its folder, if data names that or the folder above. None for LAS files.

    Args:
        meant: the name of a kind, which is taken if the folder has its layout at all.
        classifying: whether folders of LAS files may be class folders.
    """
    for path in data:
        with naming(path):
            path.stat()
        if not path.is_dir() or holds_scans(path):
            continue
        found = _find(path, [KINDS[meant]] if meant else [], lambda kind: kind.admits)
        for kinds in BENCHMARKS, *([kind] for kind in _OWN):
            found = found or _find(path, kinds, lambda kind: kind.recognises)
        found = found or _find(path, [ClassFolders] if classifying else [], lambda kind: kind.admits)
        if len(found) > 1:
            raise PointDataError(path, f"holds several data sets; name one of {', '.join(f.name for _, f in found)}")
        if not found:
            titles = ", ".join(kind.title for kind in BENCHMARKS)
            own = "sequences of frames, two or more class folders (for LAS shapes, give --model pids.modelnet40)"
            cause = f"no .las or .laz files in this folder, nor the layout of any of: {titles}, {own}"
            raise PointDataError(path, cause)
        if len(data) > 1:
            raise PointDataError(path, f"is {found[0][0].title}, which cannot be mixed with other data")
        return found[0]
    return None


def _find(
    path: Path, kinds: Sequence[type[Benchmark]], test: Callable[[type[Benchmark]], Callable[[Path], bool]]
) -> list[Found]:
    def among(paths: Sequence[Path]) -> list[Found]:
        folders = [path for path in paths if path.is_dir() and os.access(path, os.R_OK | os.X_OK)]
        return [(kind, folder) for folder in folders for kind in kinds if test(kind)(folder)]

    return among([path]) or among(visible(path))
