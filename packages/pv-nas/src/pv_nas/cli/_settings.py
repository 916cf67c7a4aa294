"""The options of `pv3d search`, and what follows from them."""

import math
from dataclasses import dataclass
from typing import Any

from pv_models.recipes import LEAST_SHARE
from pv_nas.networks import Goal
from pv_nas.pids.spaces import WIDENING

DEFAULT_MINUTES = 30.0
FINAL_SHARE = 1 / 3  # of the minutes, or with --trials of the steps
LEAST_FINAL_STEPS = 1000
# By the kind of data: roughly the seconds of a training step on a CPU, and the most steps that a trial needs.
_STEPS = {
    "scans": (0.05, 400),
    "shapes": (0.15, 1000),
    "frames": (3.0, 1000),
    "modelnet40": (0.5, 3500),
    "semantickitti": (0.5, 4500),
}
_MEASURES: dict[str, Any] = {"latency": "latency_ms", "multiply-adds": "multiply_adds", "parameters": "parameters"}


@dataclass(frozen=True)
class Settings:
    space: str
    strategy: str
    seed: int
    ray: str | None
    minutes: float | None = None
    trials: int | None = None
    trial_steps: int | None = None
    steps: int | None = None
    cost: str | None = None
    weight: float | None = None
    max_latency: float | None = None
    max_parameters: int | None = None
    width: float | None = None

    def __post_init__(self) -> None:
        if self.minutes is not None and self.trials is not None:
            raise ValueError("give --minutes or --trials, not both")
        for flag, value in ("minutes", self.minutes), ("max-latency", self.max_latency), ("width", self.width):
            if value is not None and not 0 < value < math.inf:
                raise ValueError(f"--{flag} must be positive, not {value}")
        if self.weight is not None and not 0 <= self.weight <= 100:
            raise ValueError(f"--weight must be from 0 to 100, not {self.weight}")

    @property
    def seconds(self) -> float:
        return 60 * self.budget.get("minutes", math.inf)

    @property
    def budget(self) -> dict[str, float]:
        return {"trials": self.trials} if self.trials else {"minutes": self.minutes or DEFAULT_MINUTES}

    @property
    def search_seconds(self) -> float:
        return self.seconds * (1 if self.steps else 1 - FINAL_SHARE)

    def within(self, budget: dict[str, float], trials: int) -> bool:
        """Whether a search with that budget, which ran so many trials, has done at least what this one asks."""
        done = {"trials": trials} | budget
        return all(done.get(key, 0) >= own for key, own in self.budget.items())

    def goal(self, published: bool) -> Goal:
        """Under a limit, the most accurate network wins, unless a cost is named too."""
        only_limited = (self.max_latency or self.max_parameters) and not self.cost
        weight = float(not only_limited) if self.weight is None else self.weight
        cost = self.cost or ("multiply-adds" if self.trials or published else "latency")
        widening = self.width or (WIDENING if published else 1.0)
        return Goal(_MEASURES[cost], weight, self.max_latency, self.max_parameters, widening)

    def steps_of_trial(self, kind: str) -> int | None:
        """More minutes give more trials and longer ones alike. None is the length that suits this kind of data."""
        if self.trial_steps or self.trials:
            return self.trial_steps
        step_seconds, most = _STEPS[kind]
        return min(math.ceil(1.6 * math.sqrt(self.search_seconds / step_seconds)), most)

    def final(self, spent: float, trial_steps: int, published: bool) -> dict[str, float]:
        """The budget of the final training, after so many seconds."""
        if self.steps:
            return {"steps": self.steps}
        if not self.trials:
            return {"minutes": max(self.seconds - spent, LEAST_SHARE * self.seconds) / 60}
        steps = round(self.trials * trial_steps * FINAL_SHARE / (1 - FINAL_SHARE))
        return {} if published else {"steps": max(steps, LEAST_FINAL_STEPS)}
