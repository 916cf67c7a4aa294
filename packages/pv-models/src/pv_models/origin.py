"""What a model that was trained on a benchmark records about that."""

from dataclasses import dataclass
from typing import Any

from pv_models.recipes import Recipe


@dataclass(frozen=True)
class Origin:
    recipe: Recipe
    steps: int
    trained_on: list[str]  # the splits, areas or frames
    test_area: int | None
    departures: list[str]  # of its training from the paper's

    def describe(self) -> dict[str, Any]:
        return {
            "dataset": self.recipe.dataset,
            "trained_on": self.trained_on,
            "steps": self.steps,
            "recipe": self.recipe.describe(),
            "departures": self.departures,
        }
