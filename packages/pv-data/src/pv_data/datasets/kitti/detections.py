"""The boxes of an image detector."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from pv_data.datasets.kitti.labels import read_labels
from pv_data.datasets.kitti.objects import CLASSES, OBJECT, check_rectangle
from pv_data.datasets.kitti.records import expect, frame_id, numbers, read_records
from pv_data.errors import PointDataError

_CODES = {1.0: CLASSES.index("Pedestrian"), 2.0: CLASSES.index("Car"), 3.0: CLASSES.index("Cyclist")}


def read_detections(path: Path, frames: Sequence[int], part: str = "training") -> np.ndarray:
    """The detections of CLASSES in these frames of `part`, by frame and then in file order.

    `path` is a list in the format of Frustum PointNets, or a folder of result files in which a frame may lack one.
    """
    found = _read_folder(path, frames) if path.is_dir() else _read_list(path, part)
    found = found[np.isin(found["frame"], frames) & (found["type"] < len(CLASSES))]
    if not len(found):
        raise PointDataError(path, f"has no detection in any of the {len(frames)} frames to evaluate")
    return found[np.argsort(found["frame"], kind="stable")]


def _read_folder(folder: Path, frames: Sequence[int]) -> np.ndarray:
    folder = folder / "data" if (folder / "data").is_dir() else folder
    files = {frame: folder / f"{frame:06d}.txt" for frame in frames}
    found = [read_labels(file, frame, scored=True) for frame, file in files.items() if file.exists()]
    return np.concatenate([np.empty(0, OBJECT), *found])


def _read_list(path: Path, part: str) -> np.ndarray:
    def parse(fields: list[str]) -> tuple:
        if len(fields) > 7 and fields[-7].lower().endswith(".png"):  # a path with spaces
            fields = [" ".join(fields[:-6]), *fields[-6:]]
        expect(fields, (7,), "7 fields (image, class, score, left, top, right, bottom)")
        image = PureWindowsPath(fields[0])  # which takes either slash
        if (listed := image.parent.parent.name.lower()) in {"training", "testing"} - {part}:
            raise ValueError(f"the image is in {listed}/, but the frames to evaluate are in {part}/")
        code, score, *rectangle = numbers(fields[1:])
        if code not in _CODES:
            raise ValueError(f"expected class 1 (Pedestrian), 2 (Car) or 3 (Cyclist); found {fields[1]}")
        return frame_id(image.stem), _CODES[code], -1, -1, check_rectangle(rectangle), 0, score

    return np.array(read_records(path, parse), OBJECT)
