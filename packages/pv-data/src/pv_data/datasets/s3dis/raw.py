"""Rooms as Stanford gives them: a text file for each object."""

import re
from pathlib import Path

import numpy as np

from pv_data.datasets.s3dis.layout import CLASSES, RoomFiles, object_class
from pv_data.datasets.s3dis.room import split_columns, to_origin
from pv_data.datasets.text import read_table
from pv_data.errors import PointDataError

# The aligned release has a control character in the first of these, and the other release in the second.
_DAMAGED = "area_5/hallway_6/ceiling_1.txt", "area_5/office_19/ceiling_1.txt"
_LOST_SPACE = re.compile(r"(?<=\d)\x00(?=[-\d])")


def read_objects(room: RoomFiles) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """pos (N, 3) float64 from the room's corner, colour (N, 3) and label (N,). Other classes, such as stairs, go."""
    objects = [_read_object(room, path) for path in room.objects if object_class(path) in CLASSES]
    pos, colour, label = map(np.concatenate, zip(*objects, strict=True))
    return to_origin(pos, room.folder), colour, label


def _read_object(room: RoomFiles, path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    table = read_table(path, 6, mend=_mend if f"{room.name}/{path.name}".lower() in _DAMAGED else None)
    if not len(table):
        raise PointDataError(path, "holds no points; unpack it again")
    return *split_columns(table, path), np.full(len(table), CLASSES.index(object_class(path)), np.uint8)


def _mend(line: str) -> str:
    r"""Each stray character is the right one with a bit cleared.

    Example:
        >>> _mend("185\x00187"), _mend("103.0\x100000")
        ('185 187', '103.000000')
    """
    return line if line.isprintable() else _LOST_SPACE.sub(" ", line, 1).replace("\x10", "0", 1)
