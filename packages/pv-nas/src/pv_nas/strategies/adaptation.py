"""What SHSADE learns from its successes: which strategy to use, and with which F, CR and frequency."""

from collections import deque

import numpy as np

FIXED_SINE, ADAPTIVE_SINE, HISTORY, TRIGONOMETRIC = range(4)  # the paper's strategies 1 to 4
# How one trial vector is made. `scale` is the paper's F, and `rate` its CR.
SETTING = np.dtype([("strategy", int), ("scale", float), ("rate", float), ("frequency", float)])
SLOTS, SPREAD = 5, 0.1
FREQUENCY = 0.25  # at LSHADE-EpSin's 0.5, the sine is zero in every generation
WINDOW, FLOOR = 5, 0.05  # the generations over which successes count, and the least chance of a strategy


def shrinking_sine(generation: int, generations: int) -> float:
    return float(np.sin(2 * np.pi * FREQUENCY * generation + np.pi) * (generations - generation) / generations + 1) / 2


def growing_sine(generation: int, generations: int, frequency: np.ndarray) -> np.ndarray:
    return (np.sin(2 * np.pi * frequency * generation) * generation / generations + 1) / 2


class Adaptation:
    """The success-history memories, the schedules of F and the choice of strategy.

    Args:
        generations: the length of the schedule. Its second half goes on for as long as the search does.
        learning_rate: how far a slot of a memory moves to the mean of a generation's successes.
        plain_mean: take that mean as the paper writes it, instead of weighting by gain as SHADE does.
    """

    def __init__(
        self, random: np.random.Generator, generations: int, learning_rate: float = 1.0, plain_mean: bool = False
    ) -> None:
        self.random, self.generations = random, generations
        self.learning_rate, self.plain_mean = learning_rate, plain_mean
        self.generation = 1
        self.memory = {name: np.full(SLOTS, 0.5) for name in ("scale", "rate", "frequency")}
        self.writes = dict.fromkeys(self.memory, 0)
        self.tallies: deque[np.ndarray] = deque(maxlen=WINDOW)  # successes and trials of each strategy

    def chances(self) -> np.ndarray:
        """(4,) the probability of each strategy in this generation."""
        early = 2 * self.generation <= self.generations
        active = np.array([early, early, not early, True])
        successes, trials = sum(self.tallies, np.zeros((2, 4)))
        merit = active * (successes + 1) / (trials + 2)
        return active * FLOOR + (1 - FLOOR * active.sum()) * merit / merit.sum()

    def draw(self, count: int) -> np.ndarray:
        """(count,) of SETTING."""
        settings, slots = np.empty(count, SETTING), self.random.integers(SLOTS, size=count)
        settings["strategy"] = strategy = self.chances().cumsum()[:-1].searchsorted(self.random.random(count), "right")
        settings["rate"] = (self.memory["rate"][slots] + SPREAD * self.random.standard_normal(count)).clip(0, 1)
        settings["frequency"] = frequency = self._cauchy(self.memory["frequency"][slots])
        scale = self._cauchy(self.memory["scale"][slots])
        scale[strategy == FIXED_SINE] = shrinking_sine(self.generation, self.generations)
        growing = growing_sine(self.generation, self.generations, frequency)
        settings["scale"] = np.where(strategy == ADAPTIVE_SINE, growing, scale)
        return settings

    def learn(self, settings: np.ndarray, gains: np.ndarray) -> None:
        """End a generation. A gain is by how much a trial beat its parent: 0 if it did not, infinite over a failure."""
        strategy, won = settings["strategy"], gains > 0
        self.tallies.append(np.array([np.bincount(strategy[won], minlength=4), np.bincount(strategy, minlength=4)]))
        used = {"rate": won, "scale": won & (strategy != TRIGONOMETRIC), "frequency": won & (strategy == ADAPTIVE_SINE)}
        for name, rows in used.items():
            if rows.any():
                slot = self.writes[name] % SLOTS
                mean = self._mean(name, settings[name][rows], gains[rows])
                self.memory[name][slot] += self.learning_rate * (mean - self.memory[name][slot])
                self.writes[name] += 1
        self.generation += 1

    def _mean(self, name: str, values: np.ndarray, gains: np.ndarray) -> float:
        weights = np.ones(len(gains)) if self.plain_mean or np.isinf(gains).any() else gains / gains.max()
        lehmer = name == "frequency" or (name == "scale" and not self.plain_mean)
        return float(np.average(values, weights=weights * values if lehmer else weights))

    def _cauchy(self, centres: np.ndarray) -> np.ndarray:
        """As if drawn again until positive, then capped at 1."""
        lowest = np.arctan(-centres / SPREAD)
        angles = np.pi / 2 - (np.pi / 2 - lowest) * self.random.random(len(centres))
        return np.minimum(centres + SPREAD * np.tan(angles), 1)


def gain(parent: float, trial: float) -> float:
    return parent - trial if trial < parent else 0.0
