"""What a benchmark supplies, so that one loop trains on it and one command scores it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from pv_data.datasets.cache import Bar
from pv_models.datasets.clouds import Cloud, Evaluation
from pv_models.networks.config import Labels
from pv_models.origin import Origin
from pv_models.recipes import Recipe


@dataclass(frozen=True)
class Options:
    """The command line's options that belong to a data set, None where one was not given, and what it serves."""

    test_area: int | None = None  # `pv3d evaluate` defaults to the one that the model's training left out
    train_list: Path | None = None
    val_list: Path | None = None
    detections: Path | None = None
    results: Path | None = None  # a new folder for result files. The command has checked that it is new
    votes: int | None = None
    runs: int | None = None
    val_sequences: list[str] | None = None
    classes: list[str] | None = None
    ignore: list[str] | None = None
    recipe: Recipe | None = None  # to train by, or the model's
    origin: Origin | None = None  # of the model that `pv3d evaluate` scores


class Scores(NamedTuple):
    protocol: str  # a sentence on what was scored and how, with the votes or runs that were used
    values: dict[str, Any]  # for the JSON, at its top level. Scores are in per cent
    header: Sequence[str]  # of the table to print, whose first column is text
    rows: Sequence[Sequence[object]]


class Benchmark(ABC):
    """One download of a public data set, with its published training samples, loss and protocol; or a user's data.

    `pv3d train` calls `prepare_training` and `adapt`, then `prepare_test` unless it is not to evaluate, then trains on
    `sample` and `loss`, then calls `evaluate`. `pv3d evaluate` calls `prepare_test` and `evaluate`. Both end with
    `departures`.

    Whatever is missing or wrong is a `PointDataError` that says what, raised by the constructor if both commands need
    it, and otherwise by the `prepare_` method that does. An instance is pickled for the processes that load samples.
    """

    name: ClassVar[str]  # of its recipes, such as "s3dis"
    preset: ClassVar[str]  # the networks' that is made for it
    title: ClassVar[str]
    family: ClassVar[str] = "pvcnn"  # the default network, whose recipe serves those that have none
    labels: ClassVar[Labels] = "points"  # what its networks give
    takes: ClassVar[tuple[str, ...]] = ()  # the fields of `Options` that it reads. Others are refused
    own: ClassVar[bool] = False  # whether it is a user's data, with no paper to depart from
    draws: ClassVar[bool] = True  # whether scoring draws clouds of the recipe's number of points
    ending: ClassVar[str] = "Unlike the authors' code, training drops partial batches and keeps the last weights."

    # Known once a split is prepared.
    scorable = True  # whether training leaves anything to score
    scored = 0  # of a user's data: the clouds to score, for which a time budget leaves room
    names: tuple[str, ...] = ()  # as in `Origin`
    codes: tuple[tuple[int, ...], ...] = ()

    def __init__(self, root: Path, options: Options) -> None:
        """Be quick: only look at the layout."""
        self.root, self.options = root, options

    @classmethod
    @abstractmethod
    def recognises(cls, folder: Path) -> bool:
        """Whether the folder is meant as this data set, even if parts are missing. Its subfolders are asked too."""

    @classmethod
    def admits(cls, folder: Path) -> bool:
        """Whether the folder can be read as this data set, if that is asked for."""
        return cls.recognises(folder)

    @property
    def recipe(self) -> Recipe:
        assert self.options.recipe, "both commands give one"
        return self.options.recipe

    @property
    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """The `in_channels`, `num_classes` and `categories` of a network's config, as far as the data fixes them."""

    @abstractmethod
    def prepare_training(self, bar: Bar) -> int:
        """Prepare the training split, and return the number of samples in an epoch."""

    def adapt(self, recipe: Recipe) -> Recipe:
        """The recipe with the network's settings that follow from the prepared training split."""
        return recipe

    def summary(self) -> list[str]:
        """Lines on what was chosen from the data, to show before training."""
        return []

    @abstractmethod
    def sample(self, index: int, points: int, random: np.random.Generator) -> Cloud:
        """A training sample with its targets, augmented. It depends on the arguments alone."""

    def loss(self, output: Any, *targets: Tensor) -> Tensor:
        """From the network's output, and each of the clouds' `targets` joined over the batch. Label -1 is ignored."""
        return F.cross_entropy(output, targets[0], ignore_index=-1)

    def logits(self, output: Any) -> Tensor:
        """(rows, classes): what mutual learning acts on."""
        return output

    @abstractmethod
    def prepare_test(self, bar: Bar) -> None:
        """Prepare the split that is scored."""

    @abstractmethod
    def evaluate(self, evaluation: Evaluation) -> Scores:
        """Score a model by the published protocol."""

    @abstractmethod
    def parts(self, split: Literal["training", "test"]) -> list[str]:
        """Names of what a prepared split consists of, such as areas or frames, the same in every download.

        A model file keeps those of its training, and a score on any of them is flagged.
        """

    @abstractmethod
    def departures(self, split: Literal["training", "test"]) -> list[str]:
        """How a prepared split, or the protocol on it, differs from the paper's here: one short sentence each.

        Differences in the recipe, the network and the number of points are found elsewhere.
        """
