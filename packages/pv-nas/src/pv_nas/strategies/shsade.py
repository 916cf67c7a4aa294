"""SHSADE whose trial vectors are screened by a surrogate."""

from collections.abc import Set

import numpy as np
from scipy.special import ndtr

from pv_nas.space import Point, Space
from pv_nas.strategies.adaptation import Adaptation, gain
from pv_nas.strategies.base import Proposal, Strategy
from pv_nas.strategies.mutation import cross, donors
from pv_nas.strategies.surrogate import P, Surrogate

P.update(init=6, pop=10, trials=96, rounds=3, kappa=1.5, ei=0, redraw=1.0, polish=1, keep=150, lhs=1)


class Shsade(Strategy):
    def __init__(self, space: Space, random: np.random.Generator, budget: int | None) -> None:
        super().__init__(space, random, budget)
        self.adaptation, self.surrogate = Adaptation(random, 20), Surrogate(space, random)
        self.points, self.values = np.empty((0, len(space.sizes)), int), np.empty(0)
        self.ended = []
        n = P["init"]
        strata = random.permuted(np.tile(np.arange(n)[:, None], len(space.sizes)), axis=0)
        self.design = list(((strata + random.random(strata.shape)) / n * space.sizes).astype(int)) if P["lhs"] else []
        self.fits = 0

    def propose(self, taken: Set[Point]) -> Proposal:
        if len(self.values) < P["init"]:
            return Proposal(tuple(self.design.pop().tolist()) if self.design else self.space.draw(self.random))
        self.surrogate.fit(self.points, self.values, P["steps"] if self.fits else P["first"])
        self.fits += 1
        best = self.surrogate.fitted.argsort()[: P["pop"]]
        members, scores, origins = self.points[best], self.surrogate.fitted[best], self.values[best]
        seen, found = set(), None
        for turn in range(P["rounds"] + P["polish"]):
            if turn < P["rounds"]:
                settings = self.adaptation.draw(P["trials"])
                parents = self.random.integers(len(members), size=P["trials"])
                trials, origin = self._vary(members, scores, parents, settings), origins[parents]
            else:
                trials = self._near(np.array([members[0], self.points[best[0]]]))
                settings, origin = found[3][:1].repeat(len(trials)), origins[:1].repeat(len(trials))
            fresh = [
                i
                for i, p in enumerate(map(tuple, trials.tolist()))
                if p not in taken and p not in seen and not seen.add(p)
            ]
            new = trials[fresh], self._score(trials[fresh]), origin[fresh], settings[fresh]
            found = new if found is None else [np.concatenate(pair) for pair in zip(found, new)]
            order = found[1].argsort()[: P["pop"]]
            found = [column[order] for column in found]
            if len(order) >= 4:
                members, scores, origins = found[:3]
            elif not len(order):
                return Proposal(self.space.draw(self.random))
        return Proposal(tuple(found[0][0].tolist()), (float(found[2][0]), found[3][0]))

    def _score(self, trials):
        mean, sd = self.surrogate.predict(trials)
        if P["ei"]:
            z = (self.surrogate.fitted.min() - mean) / sd
            return -sd * (z * ndtr(z) + np.exp(-z * z / 2) / 2.5066)
        return mean - P["kappa"] * sd

    def _near(self, centres):
        sizes = self.space.sizes
        decision = np.repeat(np.arange(len(sizes)), sizes - 1)
        shift = np.concatenate([np.arange(1, size) for size in sizes])
        keep = self.random.permutation(len(shift))[:128]
        decision, shift = decision[keep], shift[keep]
        near = centres[:, None].repeat(len(shift), 1)
        near[:, np.arange(len(shift)), decision] += shift
        return near.reshape(-1, len(sizes)) % sizes

    def _vary(self, members, scores, parents, settings):
        random, sizes = self.random, self.space.sizes
        chosen, weights = donors(random, settings, parents, scores, max(2, len(members) // 4), len(members))
        given = members[chosen]
        shape = len(parents), len(sizes)
        mutants = (
            np.floor(np.einsum("tm,tmd->td", weights, given) + random.random(shape)).astype(int).clip(0, sizes - 1)
        )
        if not self.space.ordered.all():
            edges = weights.clip(0).cumsum(1)
            pick = (random.random(shape)[:, None] * edges[:, 3:, None] > edges[:, :3, None]).sum(1)
            mutants = np.where(self.space.ordered, mutants, np.take_along_axis(given, pick[:, None], 1)[:, 0])
        trials = cross(random, mutants, members[parents], settings["rate"])
        return np.where(
            random.random(shape) < P["redraw"] / len(sizes), (random.random(shape) * sizes).astype(int), trials
        )

    def observe(self, point: Point, value: float, note) -> None:
        self.points, self.values = np.vstack([self.points, point]), np.append(self.values, value)
        if len(self.values) > P["keep"]:
            worst = self.values[: -P["keep"] // 3].argmax()
            self.points, self.values = np.delete(self.points, worst, 0), np.delete(self.values, worst)
        if note is not None:
            self.ended.append((note[1], gain(note[0], value)))
            if len(self.ended) == 10:
                self.adaptation.learn(*map(np.array, zip(*self.ended)))
                self.ended = []
