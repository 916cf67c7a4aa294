"""SemanticKITTI (Behley et al., 2019): its classes and splits, and how to tell it from other frames."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from pv_data.classes import FrameClass
from pv_data.datasets.frames import find_sequences, read_frame, sweeps_in
from pv_data.datasets.text import read_lines
from pv_data.errors import PointDataError

_LEARNING_MAP = {
    "car": (10, 252),
    "bicycle": (11,),
    "motorcycle": (15,),
    "truck": (18, 258),
    "other-vehicle": (20, 13, 16, 256, 257, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
    "road": (40, 60),
    "parking": (44,),
    "sidewalk": (48,),
    "other-ground": (49,),
    "building": (50,),
    "fence": (51,),
    "vegetation": (70,),
    "trunk": (71,),
    "terrain": (72,),
    "pole": (80,),
    "traffic-sign": (81,),
}
CLASSES = tuple(FrameClass(*entry) for entry in _LEARNING_MAP.items())
IDS = (0, 1, 52, 99, *(code for label in CLASSES for code in label.codes))  # the first four are not scored
_LABELLED = (4541, 1101, 4661, 801, 271, 2761, 1101, 1101, 4071, 1591, 1201)
_UNLABELLED = (921, 1061, 3281, 631, 1901, 1731, 491, 1801, 4981, 831, 2721)
SCANS = {f"{number:02d}": count for number, count in enumerate(_LABELLED + _UNLABELLED)}
TRAINING = ("00", "01", "02", "03", "04", "05", "06", "07", "09", "10")
VALIDATION = ("08",)
TEST = tuple(SCANS)[len(_LABELLED) :]


def is_semantickitti(folder: Path) -> bool:
    """Many copy its layout and its numbering, so this also asks for a sequence of its length, and for its ids."""
    sequences = find_sequences(folder)
    return (
        sequences.keys() <= SCANS.keys()
        and any(SCANS[name] in _lengths(path) for name, path in sequences.items())
        and all(map(_has_its_ids, sequences.values()))
    )


def _lengths(sequence: Path) -> list[int]:
    """By its scans, and by the lists that a partial download has whole."""
    lengths = [len(sweeps_in(sequence / "velodyne"))]
    for name in "poses.txt", "times.txt":
        with suppress(PointDataError):
            lengths.append(len(read_lines(sequence / name)))
    return lengths


def _has_its_ids(sequence: Path) -> bool:
    for sweep in sweeps_in(sequence / "velodyne")[:1]:
        with suppress(PointDataError):  # what is missing or damaged is reported where it is needed
            ids = read_frame(sweep)[1]
            return bool(np.isin(ids, IDS).all() and ids.max() > 1)
    return True
