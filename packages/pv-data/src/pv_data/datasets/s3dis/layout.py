"""Where the rooms of a download are, and what the release has."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pv_data.datasets.text import visible
from pv_data.errors import PointDataError

CLASSES = (
    *("clutter", "ceiling", "floor", "wall", "beam", "column", "door"),
    *("window", "table", "chair", "sofa", "bookcase", "board"),
)
DOWNLOAD = "Stanford3dDataset_v1.2_Aligned_Version"
# The rooms of each kind in each area. They are numbered from 1.
RELEASE = {
    1: {"conferenceRoom": 2, "copyRoom": 1, "hallway": 8, "office": 31, "pantry": 1, "WC": 1},
    2: {"auditorium": 2, "conferenceRoom": 1, "hallway": 12, "office": 14, "storage": 9, "WC": 2},
    3: {"conferenceRoom": 1, "hallway": 6, "lounge": 2, "office": 10, "storage": 2, "WC": 2},
    4: {"conferenceRoom": 3, "hallway": 14, "lobby": 2, "office": 22, "storage": 4, "WC": 4},
    5: {"conferenceRoom": 3, "hallway": 15, "lobby": 1, "office": 42, "pantry": 1, "storage": 4, "WC": 2},
    6: {"conferenceRoom": 1, "copyRoom": 1, "hallway": 6, "lounge": 1, "office": 37, "openspace": 1, "pantry": 1},
}


@dataclass(frozen=True)
class RoomFiles:
    """A room has either objects, or arrays and blocks."""

    area: int
    folder: Path
    objects: Sequence[Path] = ()
    arrays: Sequence[Path] = ()  # xyzrgb.npy and label.npy
    blocks: Sequence[Path] = ()

    @property
    def name(self) -> str:
        return f"Area_{self.area}/{self.folder.name}"

    @property
    def sources(self) -> list[Path]:
        return [*self.objects, *self.arrays, *self.blocks]


def is_s3dis(folder: Path) -> bool:
    """Whether the folder is meant as S3DIS, in a form that we read or one that `check_root` explains."""
    return bool(_areas(folder) or _area(folder)) or _is_pointnets(folder)


def check_root(root: Path) -> None:
    if _areas(root):
        return
    if _is_pointnets(root):
        raise PointDataError(
            root,
            "holds PointNet's samples of S3DIS, which lack most points and so cannot be scored on whole rooms; "
            f"download {DOWNLOAD}.zip from Stanford, and name its folder",
        )
    raise PointDataError(root, "holds no areas of S3DIS; name the folder that holds Area_1 to Area_6")


def find_rooms(root: Path, areas: Iterable[int], purpose: str) -> list[RoomFiles]:
    """The rooms of these areas, sorted. Refuses an area that is missing or empty, and a room that lacks a part."""
    present = _areas(root)
    found = {area: _folders(present[area]) if area in present else [] for area in areas}
    if missing := [f"Area_{area}" for area, folders in found.items() if not folders]:
        raise PointDataError(root, f"has no rooms of {', '.join(missing)}, needed {purpose}")
    return [_room(area, folder) for area, folders in found.items() for folder in folders]


def released(area: int) -> list[str]:
    """The names of an area's rooms in the release."""
    return [f"Area_{area}/{kind}_{number + 1}" for kind, count in RELEASE[area].items() for number in range(count)]


def is_turned(room: RoomFiles) -> bool:
    """Whether the room is from the release that is not aligned, which lists the angles that would align it."""
    return f"area_{room.area}_alignmentangle.txt" in _entries(room.folder.parent)


def object_class(path: Path) -> str:
    return path.stem.partition("_")[0].lower()


def _room(area: int, folder: Path) -> RoomFiles:
    entries = _entries(folder)
    if annotations := entries.get("annotations"):
        objects = [path for name, path in _entries(annotations).items() if name.endswith(".txt")]
        if not any(object_class(path) in CLASSES for path in objects):
            raise PointDataError(annotations, "holds no objects of the 13 classes, such as wall_1.txt")
        return RoomFiles(area, folder, objects)
    names = ["xyzrgb.npy", "label.npy"]
    for grid in "zero", "half":
        count = sum(bool(re.fullmatch(rf"{grid}_\d+\.h5", name)) for name in entries)
        names += [f"{grid}_{number}.h5" for number in range(max(count, 1))]
    if (missing := [name for name in names if name not in entries]) == names:
        raise PointDataError(folder, f"has no Annotations folder, nor prepared blocks ({', '.join(names)})")
    if missing:
        raise PointDataError(folder, f"lacks {', '.join(missing)}; prepare this room again, or use {DOWNLOAD}")
    paths = [entries[name] for name in names]
    return RoomFiles(area, folder, arrays=paths[:2], blocks=paths[2:])


def _entries(folder: Path) -> dict[str, Path]:
    """By lower-case name, in that order."""
    entries: dict[str, Path] = {}
    for path in sorted(visible(folder), key=lambda path: path.name.lower()):
        if (other := entries.setdefault(path.name.lower(), path)) is not path:
            raise PointDataError(folder, f"holds both {other.name} and {path.name}; keep one")
    return entries


def _folders(area: Path) -> list[Path]:
    return [path for path in _entries(area).values() if path.is_dir()]


def _area(folder: Path) -> int:
    """Its number, or 0."""
    return int(match[1]) if (match := re.fullmatch("area_([1-6])", folder.name.lower())) else 0


def _areas(root: Path) -> dict[int, Path]:
    return {area: path for path in visible(root) if (area := _area(path)) and path.is_dir()}


def _is_pointnets(folder: Path) -> bool:
    return (folder / "room_filelist.txt").exists() or (folder / "ply_data_all_0.h5").exists()
