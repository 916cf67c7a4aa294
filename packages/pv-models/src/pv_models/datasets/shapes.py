"""Classify whole shapes: ModelNet, and users' folders of class folders."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor

from pv_data import PointDataError
from pv_data.datasets.cache import Bar, Item, Prepared
from pv_data.datasets.modelnet import ModelNetDownload, release_of
from pv_data.datasets.shapes import POINTS, prepare_shapes
from pv_data.datasets.shapes.folders import Files, class_names, find_classes, unread_folders
from pv_data.files import SUFFIXES as LAS_SUFFIXES
from pv_models.datasets.augmentation import augment
from pv_models.datasets.base import Benchmark, Options, Scores
from pv_models.datasets.clouds import Cloud, Evaluation, stream
from pv_models.datasets.losses import recipe_loss
from pv_models.metrics import confusion_of, score_classes
from pv_models.recipes import Recipe
from pv_models.registry import preset_of

HELD_OUT = 0.2  # of each class, where a folder has no split of its own
_LISTS = {"training": "train", "test": "test"}
_SHAPES = {40: {"training": 9843, "test": 2468}, 10: {"training": 3991, "test": 908}}


def classify(evaluation: Evaluation, shapes: Iterable[np.ndarray], recipe: Recipe, votes: int) -> Iterator[np.ndarray]:
    """For each shape, its chances (classes,): the mean over the votes, of which all but the first are augmented."""

    def ballot(pos: np.ndarray, vote: int) -> Cloud:
        pos = _draw(pos, evaluation.points, random := stream(evaluation.seed, "vote", vote))
        return Cloud(augment(pos, recipe, random) if vote else pos, pos[:, :0])

    clouds = (ballot(pos, vote) for pos in shapes for vote in range(votes))
    outputs = evaluation.outputs(clouds, lambda logits: logits.softmax(1), per_point=False)
    while cast := list(islice(outputs, votes)):
        if np.isnan(cast).any():
            raise ValueError("the model gives NaN on this data")
        yield np.mean(cast, 0)


class Shapes(Benchmark):
    """A subclass sets `names`, and prepares `training` and `test` as `shape_item`s."""

    preset, family, labels, takes = "modelnet40", "pids", "clouds", ("votes",)
    training: Prepared
    test: Sequence[Item]
    scope = "test shape"

    @property
    def sizes(self) -> dict[str, int]:
        return {"in_channels": 0, "num_classes": len(self.names), "categories": 0}

    def adapt(self, recipe: Recipe) -> Recipe:
        """A grid that is made for 10,000 points would leave fewer without neighbours."""
        cell = getattr(preset_of(recipe.model), "cell", None)
        points = min(recipe.points, float(np.median([len(shape["pos"]) for shape in self.training])))
        if cell and points < POINTS:
            return replace(recipe, network={"cell": round(cell * math.sqrt(POINTS / points), 3)} | recipe.network)
        return recipe

    def sample(self, index: int, points: int, random: np.random.Generator) -> Cloud:
        shape = self.training[index]
        pos = augment(_draw(shape["pos"], points, random), self.recipe, random)
        return Cloud(pos, pos[:, :0], targets=(self._labels([shape]),))

    def loss(self, output: Any, *targets: Tensor) -> Tensor:
        return recipe_loss(self.recipe, output, targets[0], self.counts)

    def evaluate(self, evaluation: Evaluation) -> Scores:
        votes, predicted = self.options.votes or self.recipe.votes, []
        with evaluation.bar("Evaluating", len(self.test)) as advance:
            for chances in classify(evaluation, (shape["pos"] for shape in self.test), self.recipe, votes):
                predicted.append(chances.argmax())
                advance(1)
        confusion = confusion_of(self._labels(self.test), np.array(predicted), len(self.names))
        scores = score_classes(confusion, self.names)
        rows = [(row["name"], row["points"], row["accuracy"]) for row in scores["classes"]]
        values = {key: scores[key] for key in ("accuracy", "class_accuracy")} | {"shapes": len(self.test)}
        values["classes"] = [dict(zip(("name", "shapes", "accuracy"), row, strict=True)) for row in rows]
        return Scores(
            f"Each {self.scope} takes the class with the highest mean probability in {votes} vote{'s' * (votes > 1)} "
            f"on up to {evaluation.points:,} of its points.",
            values | {"votes": votes, "confusion": confusion[:, :-1].tolist()},
            ("class", "shapes", "accuracy %"),
            [
                *rows,
                ("mean of classes", None, scores["class_accuracy"]),
                ("overall", len(self.test), scores["accuracy"]),
            ],
        )

    @property
    def digest(self) -> str:
        """Of the content of the prepared training split."""
        return hashlib.sha256(repr(list(map(_part, self.training))).encode()).hexdigest()[:16]

    def divided(self, recipe: Recipe, clouds: float) -> tuple[Self, int]:
        """A copy that trains on most of the prepared training split and scores on the rest, and its samples.

        Scoring by the recipe runs about so many clouds at most.
        """
        held, part = _hold_out(self.training), copy(self)
        part.options = replace(self.options, recipe=recipe, votes=None)
        samples = part._train_on(self.training.where(lambda shape: _part(shape) not in held))
        if not held or samples < 2:
            needed = "three different training shapes, two of them in one class, to validate on one"
            raise PointDataError(self.root, f"has too few shapes: a search needs {needed}")
        scored = set(sorted(held)[:: math.ceil(len(held) * recipe.votes / clouds)])
        part.test = self.training.where(lambda shape: _part(shape) in scored)
        return part, samples

    def _train_on(self, shapes: Prepared) -> int:
        self.training, self.counts = shapes, np.bincount(self._labels(shapes), minlength=len(self.names))
        return len(shapes)

    def _labels(self, shapes: Iterable[Item]) -> np.ndarray:
        return np.array([self.names.index(str(shape["class"])) for shape in shapes], np.int64)

    def _absent(self) -> list[str]:
        absent = len(self.names) - len(set(self._labels(self.test).tolist()))
        return [f"The mean of classes leaves out the {absent} that have no shape to score."] * bool(absent)


class ModelNet(Shapes):
    name, title = "modelnet40", "ModelNet"
    ending = "The last weights are kept, so the test split chooses nothing."

    def __init__(self, root: Path, options: Options) -> None:
        super().__init__(root, options)
        self.download = ModelNetDownload(root)
        self.names = self.download.classes

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return release_of(folder) is not None

    def prepare_training(self, bar: Bar) -> int:
        return self._train_on(self.download.shapes("train", bar))

    def prepare_test(self, bar: Bar) -> None:
        self.test = self.download.shapes("test", bar)

    def parts(self, split: str) -> list[str]:
        return [_LISTS[split]]

    def departures(self, split: str) -> list[str]:
        found = ["The data is ModelNet10, and the recipe is for ModelNet40."] * (len(self.names) == 10)
        if self.download.release == "meshes":
            found.append(f"{POINTS:,} points are sampled from each mesh here; the papers use a resampled release.")
        shapes, whole = self.training if split == "training" else self.test, _SHAPES[len(self.names)][split]
        if len(shapes) != whole:
            found.append(f"The {split} split has {len(shapes):,} shapes; the meshes' has {whole:,}.")
        if (most := max(len(shape["pos"]) for shape in shapes)) < self.recipe.points:
            found.append(f"This release has up to {most:,} points in a shape, not {self.recipe.points:,}.")
        if split == "test" and self.options.votes not in (None, self.recipe.votes):
            found.append(f"The number of votes is {self.options.votes}, not {self.recipe.votes}.")
        return found + (self._absent() if split == "test" else [])


class ClassFolders(Shapes):
    name, title, own = "shapes", "a folder of class folders", True

    def __init__(self, root: Path, options: Options) -> None:
        super().__init__(root, options)
        self.files, origin = find_classes(root), options.origin
        self.names = origin.names if origin else tuple(class_names(self.files))
        self.split = next((split for split in ("test", "val") if split in self.files), None)
        self.seen, self.repeated = set(origin.trained_on if origin else ()), 0
        if wrong := [name for name in self.names if not name.isprintable()]:
            raise PointDataError(root, f"a class needs a printable name, not {wrong[0]!r}; rename its folder")

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        splits = find_classes(folder)
        suffixes = {path.suffix.lower() for files in splits.values() for paths in files.values() for path in paths}
        return len(class_names(splits)) > 1 and suffixes.isdisjoint(LAS_SUFFIXES)

    @classmethod
    def admits(cls, folder: Path) -> bool:
        return bool(find_classes(folder))

    def prepare_training(self, bar: Bar) -> int:
        files = self.files.get("train", {})
        if len(self.names) < 2:
            raise PointDataError(self.root, f"two classes are needed, but only {self.names[0]} has shapes")
        if missing := [name for name in self.names if name not in files]:
            raise PointDataError(self.root, f"has no shapes of {missing[0]} to train on")
        shapes = prepare_shapes(self.root, "train", files, bar)
        held = set() if self.split else _hold_out(shapes)
        count = self._train_on(shapes.where(lambda shape: _part(shape) not in held))
        self.seen, self.scorable = set(self.parts("training")), bool(self.split or held)
        return count

    def prepare_test(self, bar: Bar) -> None:
        split = self.split or "train"
        files: Files = self.files[split]
        if unknown := [name for name in files if name not in self.names]:
            raise PointDataError(self.root, f"the model has no class {unknown[0]!r}; it has {', '.join(self.names)}")
        shapes = prepare_shapes(self.root, split, files, bar)
        self.test = shapes.where(lambda shape: _part(shape) not in self.seen) or shapes
        self.scored = len(self.test)
        self.scope, self.repeated = f"{self.split} shape" if self.split else "shape", len(shapes) - len(self.test)

    def summary(self) -> list[str]:
        classes = "; ".join(f"{name} ({count:,})" for name, count in zip(self.names, self.counts, strict=True))
        held = f"the shapes in {self.split}/" if self.split else f"{HELD_OUT:.0%} of each class, held out of training"
        return [f"Classes:  {classes}", f"Scoring:  {held if self.scorable else 'none, as no class has two shapes'}"]

    def parts(self, split: str) -> list[str]:
        return list(map(_part, self.training if split == "training" else self.test))

    def departures(self, split: str) -> list[str]:
        if split == "training":
            unused = ["The shapes in val/ are not used, as there is test/."] * ({"val", "test"} <= self.files.keys())
            skipped = ", ".join(unread_folders(self.root, self.files))
            return unused + [f"Skipped, for lack of labelled shapes in a known format: {skipped}"] * bool(skipped)
        left_out = f"Left out of the score, as the model was trained on them: {self.repeated:,} of the shapes."
        return [left_out] * bool(self.repeated) + self._absent()


def _draw(pos: np.ndarray, points: int, random: np.random.Generator) -> np.ndarray:
    return pos[random.choice(len(pos), points, replace=False)] if len(pos) > points else pos


def _part(shape: Item) -> str:
    """By content, as files get renamed, and unrelated ones share names."""
    return f"{shape['class']}#{shape['digest']}"


def _hold_out(shapes: Prepared) -> set[str]:
    """A share of each class that has two shapes. Digests are as good as random, and keep copies together."""
    classes = defaultdict(set)
    for shape in shapes:
        classes[str(shape["class"])].add(_part(shape))
    several = [sorted(parts) for parts in classes.values() if len(parts) > 1]
    return {part for parts in several for part in parts[: max(round(HELD_OUT * len(parts)), 1)]}
