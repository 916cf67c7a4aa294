"""Rooms as the script of PVCNN's authors leaves them: two arrays, and windows in HDF5 files."""

from collections.abc import Iterator
from pathlib import Path

import h5py  # type: ignore[import-untyped]
import numpy as np

from pv_data.datasets.arrays import read_array
from pv_data.datasets.s3dis.layout import CLASSES, RoomFiles
from pv_data.datasets.s3dis.room import Room, split_columns, to_origin
from pv_data.errors import PointDataError

_DATASETS = "data", "data_num", "indices_split_to_full", "label_seg"


def read_blocks(room: RoomFiles) -> Room:
    """The room with the authors' own windows. Their channels follow from its points, so few of them are read."""
    points_file, label_file = room.arrays
    table, label = read_array(points_file), read_array(label_file)
    if table.shape[1:] != (6,) or not len(table) or not np.isfinite(table).all():
        raise PointDataError(points_file, f"expected rows of 6 finite numbers, in an array of shape {table.shape}")
    if label.size != len(table) or not np.isin(label, range(len(CLASSES))).all():
        raise PointDataError(label_file, f"expected a label from 0 to 12 for each of {len(table):,} points")
    pos, colour = split_columns(table, points_file)
    points = to_origin(pos, points_file), colour, label.astype(np.uint8).ravel()
    return Room.of(*points, (window for path in room.blocks for window in _windows(path, *points)))


def _windows(
    path: Path, pos: np.ndarray, colour: np.ndarray, label: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each window's rows and centre. What follows its `data_num` rows is left over from other windows."""
    for first, count, rows, labels in zip(*_read(path), strict=True):
        rows = rows[:count]
        if not (
            0 <= rows.min() <= rows.max() < len(pos)
            and np.array_equal(labels[:count], label[rows])
            and np.allclose(first[2:6], [pos[rows[0], 2], *colour[rows[0]] / 255], atol=1e-4)
            and np.isfinite(first).all()
        ):
            raise PointDataError(path, "does not match xyzrgb.npy and label.npy beside it; prepare this room again")
        yield rows, pos[rows[0], :2] - first[:2]


def _read(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The datasets, with only the first point of each window in `data`."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            if missing := [name for name in _DATASETS if not isinstance(file.get(name), h5py.Dataset)]:
                raise PointDataError(path, f"lacks the datasets {', '.join(missing)}")
            data, counts, rows, labels = found = [file[name] for name in _DATASETS]
            size: tuple[int, ...] = data.shape[:2] if data.shape else ()
            if (
                [dataset.shape for dataset in found] != [(*size, 9), size[:1], size, size]
                or not data.size
                or data.dtype.kind != "f"
                or any(dataset.dtype.kind not in "iu" for dataset in found[1:])
                or not 0 < counts[:].min() <= counts[:].max() <= data.shape[1]
            ):
                has = ", ".join(f"{dataset.name[1:]} {dataset.shape} {dataset.dtype}" for dataset in found)
                raise PointDataError(path, f"expected windows of 9 channels, and of data_num points each; has {has}")
            return data[:, 0], counts[:], rows[:], labels[:]
    except OSError as error:
        raise PointDataError(path, f"cannot be read as HDF5 ({error})") from error
