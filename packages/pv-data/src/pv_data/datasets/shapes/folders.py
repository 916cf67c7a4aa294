"""A folder of class folders: CLASS/*, CLASS/SPLIT/* or SPLIT/CLASS/*."""

from collections import defaultdict
from pathlib import Path

from pv_data.datasets.shapes import shapes_in
from pv_data.datasets.text import visible

Files = dict[str, list[Path]]  # by class
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(["val", "valid", "validation"], "val")


def find_classes(root: Path) -> dict[str, Files]:
    """The files of "train", "val" and "test", for the splits that have any. A shape in no split is for training."""
    found: dict[str, Files] = defaultdict(dict)

    def add(split: str, name: str, folder: Path) -> None:
        if files := shapes_in(folder):
            found[split].setdefault(name, []).extend(files)

    for outer in visible(root):
        split = _SPLITS.get(outer.name.lower())
        if not split:
            add("train", outer.name, outer)
        for inner in visible(outer):
            if split:
                add(split, inner.name, inner)
            elif inner.name.lower() in _SPLITS:
                add(_SPLITS[inner.name.lower()], outer.name, inner)
    return dict(found)


def class_names(splits: dict[str, Files]) -> list[str]:
    return sorted({name for files in splits.values() for name in files})
