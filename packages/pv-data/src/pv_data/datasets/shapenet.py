"""ShapeNet Part (Yi et al., 2016), in its releases with and without normals."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pv_data.datasets.cache import Bar, Prepared, no_bar, prepare
from pv_data.datasets.shapes import to_unit_ball
from pv_data.datasets.text import read_table, read_text
from pv_data.errors import PointDataError


class Category(NamedTuple):
    name: str
    synset: str
    parts: range  # among all 50


CATEGORIES = (
    Category("Airplane", "02691156", range(0, 4)),
    Category("Bag", "02773838", range(4, 6)),
    Category("Cap", "02954340", range(6, 8)),
    Category("Car", "02958343", range(8, 12)),
    Category("Chair", "03001627", range(12, 16)),
    Category("Earphone", "03261776", range(16, 19)),
    Category("Guitar", "03467517", range(19, 22)),
    Category("Knife", "03624134", range(22, 24)),
    Category("Lamp", "03636649", range(24, 28)),
    Category("Laptop", "03642806", range(28, 30)),
    Category("Motorbike", "03790512", range(30, 36)),
    Category("Mug", "03797390", range(36, 38)),
    Category("Pistol", "03948459", range(38, 41)),
    Category("Rocket", "04099429", range(41, 44)),
    Category("Skateboard", "04225987", range(44, 47)),
    Category("Table", "04379243", range(47, 50)),
)
PARTS = CATEGORIES[-1].parts.stop
_NUMBERS = {category.synset: number for number, category in enumerate(CATEGORIES)}
_INDEX, _LISTS = "synsetoffset2category.txt", "train_test_split"


def is_shapenet(folder: Path) -> bool:
    """Whether the folder has any part of the layout."""
    return any((folder / name).exists() for name in (_INDEX, _LISTS, *_NUMBERS))


class ShapeNetPart:
    """A download. Shapes are named "synset/id"."""

    def __init__(self, root: Path) -> None:
        missing = [name for name in (_INDEX, _LISTS) if not (root / name).exists()]
        if not any((root / synset).is_dir() for synset in _NUMBERS):
            missing.append(f"the categories' folders, such as {CATEGORIES[0].synset}")
        if missing:
            raise PointDataError(root, f"is not a whole download of ShapeNet Part: it lacks {' and '.join(missing)}")
        self.root = root
        self.normals = not any((root / s / part).is_dir() for s in _NUMBERS for part in ("points", "points_label"))

    def names(self, split: str) -> list[str]:
        """The shapes that the list of "train", "val" or "test" names, sorted."""
        path = self.root / _LISTS / f"shuffled_{split}_file_list.json"
        try:
            entries = json.loads(read_text(path))
        except json.JSONDecodeError as error:
            raise PointDataError(path, f"is not JSON: {error}") from error
        if not isinstance(entries, list):
            raise PointDataError(path, "is not a list of shapes")
        for entry in entries:
            if not isinstance(entry, str) or len(steps := entry.split("/")) != 3 or steps[1] not in _NUMBERS:
                raise PointDataError(path, f"{entry!r} is not shape_data/SYNSET/ID, with one of the 16 synsets")
        return sorted({entry.partition("/")[2] for entry in entries})

    def shapes(self, splits: Sequence[str], bar: Bar = no_bar) -> Prepared:
        """The shapes of these splits.

        Each has its "name", its "category" in `CATEGORIES`, "pos" (N, 3) float32, centred and scaled to the unit ball,
        "normals" (N, 3) or (N, 0) float32, and "labels" (N,) uint8 among all 50 parts.
        """
        units = defaultdict(list)
        for split in splits:
            for name in self.names(split):
                units[f"{split}/{name.partition('/')[0]}"].append(name)
        if not units:
            raise PointDataError(self.root / _LISTS, f"lists no shape for {' or '.join(splits)}")
        files = {unit: [path for name in names for path in self._files(name)] for unit, names in units.items()}
        if missing := [path for paths in files.values() for path in paths if not path.is_file()]:
            first = missing[0].relative_to(self.root)
            raise PointDataError(self.root, f"lacks {len(missing):,} of the files that {_LISTS} lists, such as {first}")

        def build(unit: str) -> Iterator[dict[str, np.ndarray]]:
            return map(self._read, units[unit])

        return prepare("shapenet", self.root, files, build, version=1, bar=bar)

    def _files(self, name: str) -> list[Path]:
        synset, shape = name.split("/")
        names = [f"{shape}.txt"] if self.normals else [f"points/{shape}.pts", f"points_label/{shape}.seg"]
        return [self.root / synset / file for file in names]

    def _read(self, name: str) -> dict[str, np.ndarray]:
        files, number = self._files(name), _NUMBERS[name.partition("/")[0]]
        category = CATEGORIES[number]
        if self.normals:
            table, first = read_table(files[0], 7), category.parts.start
            table, labels = table[:, :6], table[:, 6]
        else:
            table, labels, first = read_table(files[0], 3), read_table(files[1], 1)[:, 0], 1
        if not len(table):
            raise PointDataError(files[0], "has no points")
        if len(labels) != len(table):
            raise PointDataError(files[1], f"has {len(labels):,} labels for {len(table):,} points")
        allowed = range(first, first + len(category.parts))
        if len(wrong := np.flatnonzero(~np.isin(labels, allowed))):
            cause = f"point {wrong[0] + 1} has the label {labels[wrong[0]]:g}"
            raise PointDataError(files[-1], f"{cause}, but the parts of {category.name} are {first} to {allowed[-1]}")
        return {
            "name": np.array(name),
            "category": np.array(number),
            "pos": to_unit_ball(table[:, :3]),
            "normals": table[:, 3:].astype(np.float32),
            "labels": (labels - first + category.parts.start).astype(np.uint8),
        }
