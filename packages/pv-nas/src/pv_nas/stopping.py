"""End a trial early if its training loss shows that it will not be among the best."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pv_nas.trial import Trial

CHECKS = {"loss_at_25": 0.25, "loss_at_50": 0.5}  # each is the mean loss from half that share of the training to it
LEAST_TRIALS = 8
BEST_SHARE = 0.25


class Forecast(NamedTuple):
    """A straight line from the loss at a check to the final score, and the scatter around it."""

    slope: float
    intercept: float
    scatter: float


@dataclass
class Watch:
    """Follows one training. It stops it if a score one standard deviation above the forecast is still not `needed`.

    Attributes:
        losses: at the checks so far.
        estimate: the final score that was forecast, if it stopped the training.
    """

    forecasts: dict[str, Forecast] = field(default_factory=dict)
    needed: float = -np.inf
    losses: dict[str, float] = field(default_factory=dict)
    estimate: float | None = None
    _history: list[tuple[float, float]] = field(default_factory=list)

    @classmethod
    def after(cls, trials: Sequence[Trial], penalty: float) -> "Watch":
        """For a trial whose value will be `penalty` less its score, and which should get into the best quarter."""
        complete = [trial for trial in trials if trial.state == "complete"]
        if len(complete) < LEAST_TRIALS:
            return cls()
        scores = np.array([trial.measures["score"] for trial in complete])
        forecasts = {name: _fit(np.array([trial.measures[name] for trial in complete]), scores) for name in CHECKS}
        return cls(forecasts, penalty - float(np.quantile([trial.value for trial in complete], BEST_SHARE)))

    def __call__(self, done: float, loss: float) -> bool:
        self._history.append((done, loss))
        for name, share in CHECKS.items():
            if done >= share and name not in self.losses:
                self.losses[name] = mean = float(np.mean([own for at, own in self._history if at > share / 2]))
                if (line := self.forecasts.get(name)) and done < 1:
                    score = line.intercept + line.slope * mean
                    self.estimate = score if score + line.scatter < self.needed else None
        return self.estimate is not None


def _fit(losses: np.ndarray, scores: np.ndarray) -> Forecast:
    """Least squares, except that a higher loss never promises a higher score."""
    apart = losses - losses.mean()
    slope = min(float(apart @ scores / (apart @ apart)), 0.0) if apart.any() else 0.0
    rest = scores - slope * losses
    return Forecast(slope, float(rest.mean()), float(rest.std(ddof=2)))
