"""Where the files of a download are."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from pv_data.datasets.kitti.images import read_image_size, read_image_sizes
from pv_data.datasets.kitti.labels import read_labels
from pv_data.datasets.text import visible
from pv_data.errors import PointDataError

_PARTS = ("training", "testing")
_SUFFIXES = {"velodyne": ".bin", "calib": ".txt", "image_2": ".png", "label_2": ".txt"}
_SIZES = "image_sizes.txt"


def is_kitti(folder: Path) -> bool:
    """Whether this is training/ or testing/, or the folder that holds them, even if files are missing."""
    parts = [folder] if folder.resolve().name in _PARTS else [folder / part for part in _PARTS]
    return any((part / name).is_dir() for part in parts for name in _SUFFIXES)


class Download:
    """The training/ or testing/ part of a download: the one named, or else the first that the folder holds."""

    def __init__(self, folder: Path) -> None:
        parts = [folder / part for part in _PARTS if (folder / part).is_dir()]
        self.folder = parts[0] if parts else folder
        self.part = "testing" if "testing" in (self.folder.name, self.folder.resolve().name) else "training"
        self.labelled = self.part == "training"
        self.root = self.folder.absolute().parent if self.folder.name in _PARTS else self.folder.resolve().parent

    def find_split(self, name: str) -> Path | None:
        """The list "train", "val" or "test", where other tools keep it."""
        places = self.root / "ImageSets", self.root / "image_sets", self.root.parent / "ImageSets"
        return next((path for place in places if (path := place / f"{name}.txt").is_file()), None)

    def frames(self) -> list[int]:
        """Every frame that has a sweep."""
        if found := [int(path.stem) for path in visible(self.folder / "velodyne") if path.stem.isdecimal()]:
            return sorted(set(found))
        raise PointDataError(self.folder, "lacks the sweeps, such as velodyne/000000.bin")

    def file(self, kind: str, frame: int) -> Path:
        return self.folder / kind / f"{frame:06d}{_SUFFIXES[kind]}"

    def require(self, frames: Sequence[int]) -> None:
        """Refuse frames that lack a file, and say for each folder what is missing."""
        faults = []
        for kind in _SUFFIXES:
            excused = {"image_2": self._sizes, "label_2": () if self.labelled else set(frames)}.get(kind, ())
            if missing := [frame for frame in frames if frame not in excused and not self.file(kind, frame).is_file()]:
                more = f" and {len(missing) - 1} more" if missing[1:] else ""
                instead = f" (or their sizes in {_SIZES})" if kind == "image_2" else ""
                faults.append(f"{kind}/{self.file(kind, missing[0]).name}{more}{instead}")
        if faults:
            raise PointDataError(self.folder, f"lacks {'; '.join(faults)}")

    def labels(self, frames: Sequence[int]) -> np.ndarray:
        return np.concatenate([read_labels(self.file("label_2", frame), frame) for frame in frames])

    def image_size(self, frame: int) -> tuple[int, int]:
        image = self.file("image_2", frame)
        return read_image_size(image) if image.is_file() else self._sizes[frame]

    def sources(self, frame: int) -> list[Path]:
        """The files that the frame's view of its sweep depends on."""
        image = self.file("image_2", frame)
        return [self.file("velodyne", frame), self.file("calib", frame), image if image.is_file() else self._size_list]

    @cached_property
    def _size_list(self) -> Path:
        # The two parts have the same frame ids, so a list above them can serve only one.
        inside = self.folder / _SIZES
        return self.root / _SIZES if self.labelled and not inside.is_file() else inside

    @cached_property
    def _sizes(self) -> dict[int, tuple[int, int]]:
        return read_image_sizes(self._size_list) if self._size_list.is_file() else {}
