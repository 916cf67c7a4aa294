"""ModelNet40 and ModelNet10 (Wu et al., 2015): as meshes, as resampled text, or in HDF5."""

from collections.abc import Iterator
from pathlib import Path

import h5py  # type: ignore[import-untyped]
import numpy as np

from pv_data.datasets.cache import Bar, Item, Prepared, no_bar, prepare
from pv_data.datasets.shapes import prepare_shapes, shape_item, stand_up, to_unit_ball
from pv_data.datasets.shapes.folders import Files, find_classes
from pv_data.datasets.text import read_lines, visible
from pv_data.errors import PointDataError

_NAMES = """airplane bathtub bed bench bookshelf bottle bowl car chair cone cup curtain desk door dresser flower_pot
glass_box guitar keyboard lamp laptop mantel monitor night_stand person piano plant radio range_hood sink sofa stairs
stool table tent toilet tv_stand vase wardrobe xbox"""
CLASSES = {
    40: tuple(_NAMES.split()),
    10: ("bathtub", "bed", "chair", "desk", "dresser", "monitor", "night_stand", "sofa", "table", "toilet"),
}


def release_of(folder: Path) -> tuple[str, int] | None:
    """If the folder is meant as ModelNet: "meshes", "text" or "hdf5", and the number of classes."""
    for size in CLASSES:
        if any((folder / f"modelnet{size}_{part}.txt").is_file() for part in ("shape_names", "train", "test")):
            return "text", size
    if (folder / "shape_names.txt").is_file() and any(folder.glob("ply_data_*.h5")):
        return "hdf5", 40
    # Some classes under another name are somebody's own choice, and no benchmark.
    names = {path.name for path in visible(folder) if path.is_dir()}
    for size, classes in CLASSES.items():
        named = folder.resolve().name.lower() == f"modelnet{size}" and names <= set(classes)
        if (named or names == set(classes)) and any(folder.glob("*/*/*.off")):
            return "meshes", size
    return None


class ModelNetDownload:
    def __init__(self, root: Path) -> None:
        if not (found := release_of(root)):
            raise PointDataError(root, "is no release of ModelNet")
        self.root, self.release, self.classes = root, found[0], CLASSES[found[1]]

    def shapes(self, split: str, bar: Bar = no_bar) -> Prepared:
        """The `shape_item`s of "train" or "test", with z up."""
        if self.release == "hdf5":
            files = {path.name: [path, self.root / "shape_names.txt"] for path in self._archives(split)}
            shapes = prepare("modelnet", self.root, files, self._unpack, version=1, bar=bar)
        elif self.release == "text":
            shapes = prepare_shapes(self.root, split, self._listed(split), bar, y_up=True)
        else:
            shapes = prepare_shapes(self.root, split, find_classes(self.root).get(split, {}), bar)
        if not shapes:
            raise PointDataError(self.root, f"has no {split} shapes")
        return shapes

    def _list(self, name: str) -> list[str]:
        return [text.strip() for _, text in read_lines(self.root / name)]

    def _listed(self, split: str) -> Files:
        lists = {part: f"modelnet{len(self.classes)}_{part}.txt" for part in ("train", "test")}
        names, files = sorted(set(self._list(lists[split]))), Files()
        if all((self.root / name).is_file() for name in lists.values()) and (
            both := set(self._list(lists["train"])) & set(self._list(lists["test"]))
        ):
            raise PointDataError(self.root / lists["train"], f"lists {len(both):,} test shapes, such as {min(both)}")
        for name in names:
            if (label := name.rpartition("_")[0]) not in self.classes or Path(name).name != name:
                raise PointDataError(self.root / lists[split], f"{name[:80]!r} is not CLASS_NUMBER, such as bed_0001")
            files.setdefault(label, []).append(self.root / label / f"{name}.txt")
        self._require([path for paths in files.values() for path in paths], lists[split])
        return files

    def _archives(self, split: str) -> list[Path]:
        if not (self.root / (name := f"{split}_files.txt")).is_file():
            return sorted(self.root.glob(f"ply_data_{split}*.h5"))
        self._require(paths := sorted({self.root / Path(entry).name for entry in self._list(name)}), name)
        return paths

    def _require(self, paths: list[Path], source: str) -> None:
        if missing := [path.relative_to(self.root) for path in paths if not path.is_file()]:
            raise PointDataError(self.root, f"lacks {len(missing):,} of the files in {source}, such as {missing[0]}")

    def _unpack(self, name: str) -> Iterator[Item]:
        path, names = self.root / name, self._list("shape_names.txt")
        if unknown := set(names) - set(self.classes):
            raise PointDataError(self.root / "shape_names.txt", f"{min(unknown)[:80]!r} is no class of ModelNet40")
        try:
            with h5py.File(path, "r", locking=False) as file:
                data, labels = found = [file.get(key) for key in ("data", "label")]
                if not all(isinstance(d, h5py.Dataset) and d.shape and d.dtype.kind in "iuf" for d in found):
                    raise PointDataError(path, "lacks the numbers of the datasets data and label")
                if data.shape[2:] != (3,) or labels.size != len(data) or not 0 < data.size < 2**28:
                    cause = f"expected up to 1 GB of shapes with a label each, not {data.shape} and {labels.shape}"
                    raise PointDataError(path, cause)
                data, labels = data[:], labels[:].ravel()
        except OSError as error:
            raise PointDataError(path, f"cannot be read as HDF5 ({error})") from error
        if not (np.isfinite(data).all() and np.isin(labels, range(len(names))).all()):
            raise PointDataError(path, f"expected finite points, and labels from 0 to {len(names) - 1}")
        for pos, label in zip(data, labels, strict=True):
            yield shape_item(stand_up(to_unit_ball(pos)), names[int(label)])
