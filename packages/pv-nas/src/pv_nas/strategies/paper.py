"""SHSADE as published. docs/strategies.md lists how each gap in the paper is read."""

from typing import Literal, NamedTuple

import numpy as np

from pv_nas.space import Point, Space
from pv_nas.strategies.adaptation import Adaptation, gain
from pv_nas.strategies.base import Proposal
from pv_nas.strategies.mutation import cross, donors
from pv_nas.strategies.recalling import Recalling

BUDGET = 500  # the paper's, which sets the schedule where none is given
NOISE, ELITE, ARCHIVE = 0.1, 0.11, 1.4  # the last two are shares of the population


class Trial(NamedTuple):
    parent: int
    vector: np.ndarray
    setting: np.void


class PaperShsade(Recalling):
    """Success-history differential evolution, on vectors in [0, 1] that round to points.

    A generation ends when as many results have come as there are members, whichever trials they belong to.

    Args:
        population: at least 4. By default 20, or 50 for a budget of 2,000 or more.
        partner: what a mutant is crossed with.
        learning_rate, plain_mean: see `Adaptation`.
    """

    def __init__(
        self,
        space: Space,
        random: np.random.Generator,
        budget: int | None,
        *,
        population: int | None = None,
        partner: Literal["parent", "best"] = "parent",
        learning_rate: float = 1.0,
        plain_mean: bool = False,
    ) -> None:
        super().__init__(space, random, budget)
        budget = budget or BUDGET
        self.size = (20 if budget < 2000 else 50) if population is None else population
        if self.size < 4:
            raise ValueError(f"population must be at least 4, not {population}")
        if partner not in ("parent", "best"):
            raise ValueError(f"partner must be 'parent' or 'best', not {partner!r}")
        if not 0 <= learning_rate <= 1:
            raise ValueError(f"learning_rate must be from 0 to 1, not {learning_rate}")
        self.partner = partner
        self.adaptation = Adaptation(random, max(budget // self.size - 1, 1), learning_rate, plain_mean)
        self.vectors, self.values = np.empty((0, len(space.sizes))), np.empty(0)
        self.archive = self.vectors.copy()
        self.waiting: list[Trial] = []
        self.ended: list[tuple[Trial, float]] = []

    def encode(self, point: Point) -> np.ndarray:
        return np.array(point) / (self.space.sizes - 1)

    def decode(self, vector: np.ndarray) -> Point:
        return tuple((vector * (self.space.sizes - 1) + 0.5).astype(int).tolist())

    def breed(self) -> Proposal:
        if len(self.values) < self.size:
            return Proposal(self.space.draw(self.random))
        self.waiting = self.waiting or self._generation()
        trial = self.waiting.pop(0)
        return Proposal(self.decode(trial.vector), trial)

    def select(self, point: Point, value: float, note: Trial | None) -> None:
        if note is None:
            self._admit(point, value)
            return
        if self.decode(note.vector) != point:
            note = note._replace(vector=self.encode(point))
        self.ended.append((note, value))
        if len(self.ended) == self.size:
            self._replace()

    def _admit(self, point: Point, value: float) -> None:
        """A point without a parent fills the population, or else challenges its worst member."""
        vector = (self.encode(point) + self.random.normal(0, NOISE, len(point))).clip(0, 1)
        if len(self.values) < self.size:
            self.vectors, self.values = np.vstack([self.vectors, vector]), np.append(self.values, value)
        elif value <= self.values[worst := self.values.argmax()]:
            self.vectors[worst], self.values[worst] = vector, value

    def _generation(self) -> list[Trial]:
        settings, pool = self.adaptation.draw(self.size), np.vstack([self.vectors, self.archive])
        elite = max(2, round(ELITE * self.size))
        members, weights = donors(self.random, settings, np.arange(self.size), self.values, elite, len(pool))
        mutants = np.einsum("tm,tmd->td", weights, pool[members])
        bounded = mutants.clip(0, 1)
        mutants = np.where(mutants == bounded, mutants, (self.vectors + bounded) / 2)
        partners = self.vectors if self.partner == "parent" else self.vectors[self.values.argmin()]
        return list(map(Trial, range(self.size), cross(self.random, mutants, partners, settings["rate"]), settings))

    def _replace(self) -> None:
        gains, beaten = [], []
        for (parent, vector, _), value in self.ended:
            gains.append(gain(float(self.values[parent]), value))
            if gains[-1]:
                beaten.append(self.vectors[parent].copy())
            if value <= self.values[parent]:
                self.vectors[parent], self.values[parent] = vector, value
        self.archive = self.random.permutation(np.vstack([self.archive, *beaten]))[: round(ARCHIVE * self.size)]
        self.adaptation.learn(np.array([trial.setting for trial, _ in self.ended]), np.array(gains))
        self.ended = []
