"""A folder of class folders: CLASS/*, CLASS/SPLIT/* or SPLIT/CLASS/*."""

from collections import defaultdict
from pathlib import Path

from pv_data.datasets.shapes import shapes_in
from pv_data.datasets.text import visible

Files = dict[str, list[Path]]  # by class
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(["val", "valid", "validation"], "val")
_ALSO_CLASSES = "train", "valid"  # beside bus/ or invalid/


def find_classes(root: Path) -> dict[str, Files]:
    """The files of "train", "val" and "test", for the splits that have any. A shape in no split is for training."""
    found: dict[str, Files] = defaultdict(dict)

    def add(split: str, name: str, folder: Path) -> None:
        if files := shapes_in(folder):
            found[split].setdefault(name, []).extend(files)

    for outer in visible(root):
        split = _SPLITS.get(outer.name.lower())
        if outer.name.lower() in _ALSO_CLASSES and _holds_classes(root) and not _holds_classes(outer):
            split = None
        if not split:
            add("train", outer.name, outer)
        for inner in visible(outer):
            if split:
                add(split, inner.name, inner)
            elif inner.name.lower() in _SPLITS:
                add(_SPLITS[inner.name.lower()], outer.name, inner)
    return dict(found)


def unread_folders(root: Path, splits: dict[str, Files]) -> list[str]:
    """Those that stand where a class would, but give no shapes."""
    read = {
        folder for files in splits.values() for paths in files.values() for path in paths for folder in path.parents[:2]
    }
    inner = [path for outer in visible(root) if outer.name.lower() in _SPLITS for path in visible(outer)]
    folders = [path for path in (*visible(root), *inner) if path.is_dir() and path not in read]
    return [f"{path.relative_to(root).as_posix()}/" for path in folders]


def class_names(splits: dict[str, Files]) -> list[str]:
    return sorted({name for files in splits.values() for name in files})


def _holds_classes(folder: Path) -> bool:
    return any(path.is_dir() and path.name.lower() not in _SPLITS for path in visible(folder))
