"""From the lidar's frame to the rectified camera's (x right, y down, z forward), and on to the left colour image."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pv_data.datasets.kitti.records import expect, numbers, read_records
from pv_data.errors import PointDataError

_SIZES = {"P2": 12, "R0_rect": 9, "Tr_velo_to_cam": 12}


@dataclass(frozen=True)
class Calibration:
    lidar_to_camera: np.ndarray  # (3, 4)
    camera_to_image: np.ndarray  # (3, 4)

    def to_camera(self, pos: np.ndarray) -> np.ndarray:
        return _affine(self.lidar_to_camera, pos)

    def to_pixels(self, pos: np.ndarray) -> np.ndarray:
        """(N, 2) column and row of points in the camera's frame."""
        image = _affine(self.camera_to_image, pos)
        return image[:, :2] / image[:, 2:]

    def bearing(self, column: np.ndarray) -> np.ndarray:
        """The angle from z towards x of what a column of the image shows 20 m away."""
        focal, _, centre, offset = self.camera_to_image[0]
        return np.arctan2(((column - centre) * 20 - offset) / focal, 20)


def read_calibration(path: Path) -> Calibration:
    names, found = {name.lower(): name for name in _SIZES}, {}

    def parse(fields: list[str]) -> None:
        if name := names.get(fields[0].lower().removesuffix(":")):
            expect(fields[1:], (_SIZES[name],), f"{_SIZES[name]} numbers after {name}")
            matrix = np.reshape(numbers(fields[1:]), (3, -1))
            if name in found:
                raise ValueError(f"{name} is given twice")
            if not np.linalg.det(matrix[:, :3]):
                raise ValueError(f"{name} is singular")
            found[name] = matrix

    read_records(path, parse)
    if missing := [name for name in _SIZES if name not in found]:
        raise PointDataError(path, f"lacks {', '.join(missing)}; expected lines of 'NAME: numbers separated by spaces'")
    return Calibration(found["R0_rect"] @ found["Tr_velo_to_cam"], found["P2"])


def _affine(matrix: np.ndarray, pos: np.ndarray) -> np.ndarray:
    return pos @ matrix[:, :3].T + matrix[:, 3]
