"""SHSADE whose trial vectors are screened by a surrogate, so that only the most promising one is evaluated."""

from collections.abc import Set
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from pv_nas.space import Point, Space
from pv_nas.strategies.adaptation import Adaptation, gain
from pv_nas.strategies.base import Proposal, Strategy
from pv_nas.strategies.mutation import cross, donors
from pv_nas.strategies.surrogate import Surrogate

DESIGN = 6  # points before the first fit
POPULATION, ELITE = 10, 2
GENERATIONS = 20  # of the schedule of F; each is as many results as the population has members
TRIALS = 96  # in each round of screening
OPTIMISM = 1.8  # in posterior deviations
CAUTION = 1.0  # the weight of the risk of failing, which is in deviations too
KEPT, RECENT = 128, 40  # the surrogate knows so many results: the latest, and the best of the others
MOST_OUT = 64  # of the trials that are out, it knows the latest


class Member(NamedTuple):
    """A point in a round of screening. Lower scores are better."""

    score: float
    point: Point
    origin: float  # the value of the evaluated point that it descends from
    setting: np.void | None = None  # of the mutation that made it


class Shsade(Strategy):
    """The best results are the population. For each proposal it evolves a few rounds on the surrogate alone."""

    rounds = 3

    def __init__(self, space: Space, random: np.random.Generator, budget: int | None) -> None:
        super().__init__(space, random, budget)
        self.adaptation, self.surrogate = Adaptation(random, GENERATIONS), Surrogate(space, random)
        strata = random.permuted(np.tile(np.arange(DESIGN)[:, None], len(space.sizes)), axis=0)  # a Latin hypercube
        self.design = ((strata + random.random(strata.shape)) / DESIGN * space.sizes).astype(int).tolist()
        self.points, self.values = np.empty((0, len(space.sizes)), int), np.empty(0)
        self.out: dict[Point, None] = {}  # as proposed, in order
        self.ended: list[tuple[np.void | None, float]] = []
        self.fits = 0
        self.risk: Surrogate | None = None  # of failing, while any of the known points did

    def propose(self, taken: Set[Point]) -> Proposal:
        if len(self.values) < DESIGN and self.design:
            return Proposal(tuple(self.design.pop()))
        if len(self.values) >= DESIGN and self.values.min() < self.values.max():
            with _libraries().limit(limits=1, user_api="blas"):  # threads slow such small matrices down
                found = self._screen(self._population(), taken)
            if found:
                self.out = dict.fromkeys([*self.out, found[0].point][-MOST_OUT:])
                return Proposal(found[0].point, found[0])
        return super().propose(taken)

    def observe(self, point: Point, value: float, note: Member | None) -> None:
        self.points, self.values = np.vstack([self.points, point]), np.append(self.values, value)
        if len(self.values) > KEPT:
            worst = self.values[:-RECENT].argmax()
            self.points, self.values = np.delete(self.points, worst, 0), np.delete(self.values, worst)
        if note is None:
            return
        self.out.pop(note.point, None)
        if note.point == point:  # a substitute says nothing about the setting
            self.ended.append((note.setting, gain(note.origin, value)))
        if len(self.ended) == POPULATION:
            self.adaptation.learn(*map(np.array, zip(*self.ended, strict=True)))
            self.ended = []

    def _population(self) -> list[Member]:
        """Bring the surrogate up to date. Members are ranked by its mean, which sees through noise."""
        # Each result moves the hyperparameters less than the one before.
        steps = 20 if self.fits == 0 else 3 if self.fits < 100 else int(self.fits % 4 == 0)
        failed, fitted = np.isinf(self.values), self.values.copy()
        self.surrogate.fit(self.points[~failed], self.values[~failed], steps)
        fitted[~failed] = self.surrogate.fitted
        self.fits += 1
        if unknown := [*self.out, *self.points[failed]]:
            self.surrogate.expect(np.array(unknown))
        # A failure may be chance, so it is no evidence of a poor value. A model of its own finds any pattern in them.
        if failed.any():
            steps, self.risk = steps if self.risk else 20, self.risk or Surrogate(self.space, self.random)
            self.risk.fit(self.points, failed.astype(float), steps)
        else:
            self.risk = None
        best = fitted.argsort(kind="stable")[:POPULATION]
        return list(map(Member, fitted[best], map(tuple, self.points[best].tolist()), self.values[best].tolist()))

    def _screen(self, members: list[Member], taken: Set[Point]) -> list[Member]:
        """The most promising points that are not taken, best first."""
        found: list[Member] = []
        for _ in range(self.rounds):
            settings, parents = self.adaptation.draw(TRIALS), self.random.integers(len(members), size=TRIALS)
            trials = self._vary(members, parents, settings)
            mean, deviation = self.surrogate.predict(trials)
            if self.risk:
                mean = mean + CAUTION * self.risk.predict(trials)[0].clip(0)
            scores, seen, count = mean - OPTIMISM * deviation, {member.point for member in found}, len(found)
            for row in scores.argsort(kind="stable"):
                if (point := tuple(trials[row].tolist())) not in seen and point not in taken:
                    seen.add(point)
                    found.append(Member(scores[row], point, members[parents[row]].origin, settings[row]))
                    if len(found) == count + POPULATION:
                        break
            found = sorted(found, key=lambda member: member.score)[:POPULATION]
            if len(found) >= 4:  # as a mutation needs
                members = found
        return found

    def _vary(self, members: list[Member], parents: np.ndarray, settings: np.ndarray) -> np.ndarray:
        """(T, D) trial vectors, as indices."""
        random, sizes = self.random, self.space.sizes
        points, scores = np.array([member.point for member in members]), np.array([member.score for member in members])
        chosen, weights = donors(random, settings, parents, scores, ELITE, len(members))
        given, chance = points[chosen], random.random((len(parents), len(sizes)))
        rounded = (np.einsum("tm,tmd->td", weights, given) + chance).clip(0, sizes - 1).astype(int)
        # Values without an order cannot be added up, so one donor's is copied, with its weight as the chance.
        edges = weights.clip(0).cumsum(1)[:, :, None]
        donor = (chance[:, None] * edges[:, 3:] > edges[:, :3]).sum(1, keepdims=True)
        mutants = np.where(self.space.ordered, rounded, np.take_along_axis(given, donor, 1)[:, 0])
        trials = cross(random, mutants, points[parents], settings["rate"])
        # Differences alone cannot bring back a value that the population has lost.
        rows, columns = np.nonzero(random.random(trials.shape) < 1 / len(sizes))
        trials[rows, columns] = random.integers(sizes[columns])
        return trials


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
