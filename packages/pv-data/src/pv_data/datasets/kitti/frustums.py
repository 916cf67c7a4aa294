"""The lidar points behind 2D boxes, after Frustum PointNets.

The cache holds each frame's points once, with their pixels, however many frustums share them.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pv_data.datasets.cache import Bar, Item, Prepared, no_bar, prepare
from pv_data.datasets.kitti.boxes import contains, turn, turn_boxes
from pv_data.datasets.kitti.calibration import read_calibration
from pv_data.datasets.kitti.download import Download
from pv_data.datasets.kitti.objects import CLASSES, pixel_heights
from pv_data.datasets.kitti.velodyne import read_velodyne

MIN_PIXELS = 25  # a 2D box's height
MIN_POINTS = 5  # behind a detection
NEAREST = 2.0  # metres ahead of the lidar
_UNIT = 250  # frames in a file of the cache


class Frustum(NamedTuple):
    """Seen along the ray through the middle of the 2D box. `mask` and `box` mean nothing for a detection."""

    points: np.ndarray  # (N, 4) float32: x, y, z, reflectance
    mask: np.ndarray  # (N,) bool: in the box
    box: np.ndarray  # (7,)


@dataclass(frozen=True)
class Frustums:
    objects: np.ndarray  # (F,) of OBJECT, by frame
    bearings: np.ndarray  # (F,) by which to turn each back into the camera's frame
    views: Prepared  # an item for each frame
    view: np.ndarray  # (F,) each one's item

    def __len__(self) -> int:
        return len(self.objects)

    def draw(self, index: int, points: int, random: np.random.Generator) -> Frustum:
        """So many of a frustum's points, drawn with replacement."""
        view, thing, bearing = self.views[int(self.view[index])], self.objects[index], self.bearings[index]
        rows = np.flatnonzero(_within(thing["rectangle"], view["pixels"]))
        drawn = view["points"][rows[random.integers(len(rows), size=points)]]
        return Frustum(turn(drawn, -bearing), contains(thing["box"], drawn[:, :3]), turn_boxes(thing["box"], -bearing))

    def results(self, boxes: np.ndarray) -> np.ndarray:
        """The objects, with these boxes (F, 7) brought from their frustums into the camera's frame."""
        results = self.objects.copy()
        results["box"] = turn_boxes(boxes.astype(float), self.bearings)
        return results


def cut_frustums(download: Download, objects: np.ndarray, *, labelled: bool, bar: Bar = no_bar) -> Frustums:
    """The frustums of objects that are sorted by frame.

    Those of other types than CLASSES or under MIN_PIXELS are dropped. So are, if `labelled`, those without a point in
    their 3D box, and otherwise those under MIN_POINTS.
    """
    objects = objects[(objects["type"] < len(CLASSES)) & (pixel_heights(objects) >= MIN_PIXELS)]
    frames, starts, view = np.unique(objects["frame"], return_index=True, return_inverse=True)
    by_frame = np.split(objects, starts[1:])[: len(frames)]
    groups = [by_frame[start : start + _UNIT] for start in range(0, len(frames), _UNIT)]
    # Named by content, so that the entries of other lists and detectors stay.
    units = {hashlib.sha256(b"".join(map(np.ndarray.tobytes, group))).hexdigest(): group for group in groups}
    sources = {name: [f for here in group for f in download.sources(here["frame"][0])] for name, group in units.items()}

    def build(name: str) -> Iterator[Item]:
        return (_view(download, here) for here in units[name])

    views = prepare("kitti", download.folder, sources, build, version=(1, NEAREST), bar=bar)
    bearings, points, inside = np.concatenate([np.empty((0, 3)), *(item["frustums"].copy() for item in views)]).T
    keep = inside > 0 if labelled else points >= MIN_POINTS
    return Frustums(objects[keep], bearings[keep], views, view[keep])


def _view(download: Download, objects: np.ndarray) -> Item:
    """One frame's points that lie in any frustum; and each frustum's bearing, points, and points in its 3D box."""
    frame = objects["frame"][0]
    calibration, sweep = (
        read_calibration(download.file("calib", frame)),
        read_velodyne(download.file("velodyne", frame)),
    )
    points = sweep[sweep[:, 0] > NEAREST]
    points[:, :3] = pos = calibration.to_camera(points[:, :3])
    pixels = np.ascontiguousarray(calibration.to_pixels(pos).T, np.float32)
    seen = _within(np.array([0, 0, *download.image_size(frame)]), pixels)
    points, pixels = points[seen], pixels[:, seen]

    used, frustums = np.zeros(len(points), bool), []
    for rectangle, box in zip(objects["rectangle"], objects["box"], strict=True):
        used |= (behind := _within(rectangle, pixels))
        bearing = calibration.bearing(rectangle[::2].mean())
        frustums.append((bearing, behind.sum(), contains(box, points[behind, :3]).sum()))
    return {"points": points[used], "pixels": pixels[:, used], "frustums": np.array(frustums)}


def _within(rectangle: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    (left, top, right, bottom), (column, row) = rectangle.astype(np.float32), pixels
    return (left <= column) & (column < right) & (top <= row) & (row < bottom)
