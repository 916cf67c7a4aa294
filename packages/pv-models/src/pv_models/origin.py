"""What a model that was trained on a benchmark, on class folders or on frames records about that."""

from dataclasses import dataclass
from typing import Any

from pv_data.classes import FrameClass
from pv_models.networks.config import Config
from pv_models.recipes import FRAMES, SHAPES, Recipe


@dataclass(frozen=True)
class Origin:
    recipe: Recipe
    steps: int
    trained_on: list[str]  # the splits, areas or frames
    test_area: int | None
    departures: list[str]  # of its training from the paper's
    names: tuple[str, ...] = ()  # of the classes, in the order of the logits, where `pv3d predict` needs them
    codes: tuple[tuple[int, ...], ...] = ()  # for frames: the ids of each class, of which the first is written

    def fits(self, config: Config) -> bool:
        """Whether a network gives what `pv3d predict` would write."""
        if self.recipe.dataset in FRAMES:
            classes = [FrameClass(*pair) for pair in zip(self.names, self.codes, strict=True)]
            return (config.labels, config.num_classes) == ("points", len(classes))
        return self.recipe.dataset not in SHAPES or (config.labels, config.num_classes) == ("clouds", len(self.names))

    def describe(self) -> dict[str, Any]:
        classes: list[dict[str, Any]] = [{"name": name} for name in self.names]
        for row, codes in zip(classes, self.codes, strict=False):
            row["codes"] = list(codes)
        return {
            "dataset": self.recipe.dataset,
            "trained_on": self.trained_on,
            "steps": self.steps,
            "recipe": self.recipe.describe(),
            "departures": self.departures,
        } | ({"classes": classes} if classes else {})
