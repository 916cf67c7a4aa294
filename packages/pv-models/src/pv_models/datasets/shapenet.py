"""ShapeNet Part: label the parts of a shape whose category is known."""

import math
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import numpy as np

from pv_data import PointDataError
from pv_data.datasets.cache import Bar, Item
from pv_data.datasets.shapenet import CATEGORIES, PARTS, ShapeNetPart, is_shapenet
from pv_models.datasets.base import Benchmark, Options, Scores
from pv_models.datasets.clouds import Cloud, Evaluation
from pv_models.datasets.voting import Ballot, vote

JITTER, JITTER_LIMIT, VOTES = 0.01, 0.05, 10
LISTS = {"training": ["train", "val"], "test": ["test"]}
SHAPES = {"training": 14_007, "test": 2_874}  # in the whole data set


class ShapeNet(Benchmark):
    name, preset, title, takes = "shapenet", "shapenet", "ShapeNet Part", ("votes",)

    def __init__(self, root: Path, options: Options) -> None:
        super().__init__(root, options)
        self.download, self.votes = ShapeNetPart(root), options.votes or VOTES

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return is_shapenet(folder)

    @property
    def sizes(self) -> dict[str, int]:
        return {"in_channels": 3 * self.download.normals, "num_classes": PARTS, "categories": len(CATEGORIES)}

    def prepare_training(self, bar: Bar) -> int:
        self.training = self.download.shapes(LISTS["training"], bar)
        return len(self.training)

    def sample(self, index: int, points: int, random: np.random.Generator) -> Cloud:
        shape = self.training[index]
        rows = random.integers(len(shape["pos"]), size=points)
        jitter = (JITTER * random.standard_normal((points, 3), np.float32)).clip(-JITTER_LIMIT, JITTER_LIMIT)
        labels = shape["labels"][rows].astype(np.int64)
        return Cloud(shape["pos"][rows] + jitter, shape["normals"][rows], int(shape["category"]), (labels,))

    def prepare_test(self, bar: Bar) -> None:
        self.test = self.download.shapes(LISTS["test"], bar)

    def evaluate(self, evaluation: Evaluation) -> Scores:
        ious = defaultdict(list)
        votes = vote(evaluation, (self._ballot(shape, evaluation.points) for shape in self.test))
        with evaluation.bar("Evaluating", len(self.test)) as advance:
            for shape, (labels, _) in zip(self.test, votes, strict=True):
                category = CATEGORIES[shape["category"]]
                ious[category.name].append(100 * shape_iou(shape["labels"], labels, category.parts))
                advance(1)
        rows = [(name, len(each), fmean(each)) for name, each in ious.items()]
        by_category, by_shape = fmean(row[2] for row in rows), fmean(iou for each in ious.values() for iou in each)
        header = "category", "shapes", "mIoU %"
        return Scores(
            f"Every point of each test shape takes its most confident label among the category's parts, "
            f"in {self.votes} vote{'s' * (self.votes > 1)} on clouds of {evaluation.points:,} points.",
            {
                "instance_miou": by_shape,
                "category_miou": by_category,
                "shapes": len(self.test),
                "votes": self.votes,
                "categories": [dict(zip(("name", "shapes", "miou"), row, strict=True)) for row in rows],
            },
            header,
            [*rows, ("mean of categories", None, by_category), ("mean of instances", len(self.test), by_shape)],
        )

    def parts(self, split: str) -> list[str]:
        return LISTS[split]

    def departures(self, split: str) -> list[str]:
        found = [] if self.download.normals else ["This release of the data has no normals."]
        shapes = self.training if split == "training" else self.test
        if len(shapes) != SHAPES[split]:
            found.append(f"The {split} split has {len(shapes):,} shapes, not {SHAPES[split]:,}.")
        if split == "test" and self.votes != VOTES:
            found.append(f"The number of votes is {self.votes}, not {VOTES}.")
        if split == "training":
            with suppress(PointDataError):  # without scoring, no test list is needed
                both = {str(shape["name"]) for shape in shapes}.intersection(self.download.names("test"))
                found += [f"The training lists name {len(both):,} of the test shapes."] * bool(both)
        return found

    def _ballot(self, shape: Item, points: int) -> Ballot:
        cloud = Cloud(shape["pos"], shape["normals"], int(shape["category"]))
        parts = CATEGORIES[shape["category"]].parts
        draws = self.votes * math.ceil(len(cloud.pos) / points)
        return Ballot(str(shape["name"]), cloud, draws, slice(parts.start, parts.stop))


def shape_iou(true: np.ndarray, predicted: np.ndarray, parts: range) -> float:
    """The mean IoU of a category's parts. A part that is neither present nor predicted scores 1.

    Example:
        >>> round(shape_iou(np.array([0, 0, 1, 1]), np.array([0, 1, 1, 0]), range(4)), 3)  # 1/3, 1/3, 1 and 1
        0.667
    """
    pairs = [(true == part, predicted == part) for part in parts]
    return fmean((a & b).sum() / either if (either := (a | b).sum()) else 1 for a, b in pairs)
