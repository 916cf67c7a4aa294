"""A Gaussian process over a discrete space."""

import numpy as np
from scipy.linalg import lapack

from pv_nas.space import Space
from pv_nas.strategies.mutation import excess

P = dict(
    warp=1.0,
    decay=1.0,
    add=0.0,
    shared=-1.0,
    full=0.0,
    reach=-1.0,
    noise=-4.0,
    rough=0.0,
    sd=1.5,
    nsd=2.5,
    ard=0.7,
    rsd=1.0,
    steps=3,
    trend=-3.0,
    group=0.5,
    first=20,
    unord=0.0,
    clip=30.0,
    lsd=1.0,
)
WIDEST = 16


def warp(values: np.ndarray) -> np.ndarray:
    above = excess(values)
    positive = above[above > 0]
    typical = max(np.median(above), positive.min()) if len(positive) else 1
    warped = np.log(np.minimum(above, P["clip"] * typical) / typical + P["warp"])
    return (warped - warped.mean()) / (warped.std() or 1)


def codes(size: int, ordered: bool, random: np.random.Generator) -> np.ndarray:
    if ordered or size <= WIDEST + 1:
        waves = np.arange(1, min(size, WIDEST + 1))
        table = np.cos(np.pi * np.outer(np.arange(size) + 0.5, waves) / size) / waves ** (P["decay"] * ordered)
    else:
        table = random.standard_normal((size, WIDEST))
    return table / np.sqrt(np.square(table).sum(1).mean())


class Surrogate:
    def __init__(self, space: Space, random: np.random.Generator) -> None:
        count = len(space.sizes)
        kinds: dict[str, int] = {}
        kind = np.array([kinds.setdefault(repr(space.values[name]), len(kinds)) for name in space.free])
        firsts = np.unique(kind, return_index=True)[1]
        own = [codes(space.sizes[first], space.ordered[first], random) for first in firsts]
        tables = [own[k] for k in kind]
        self.decision = np.repeat(np.arange(count), [table.shape[1] for table in tables])
        wave = np.concatenate([np.arange(table.shape[1]) for table in tables])
        self.table = np.concatenate([table.T.ravel() for table in tables]) / np.sqrt(count)
        lengths = space.sizes[self.decision]
        self.starts = lengths.cumsum() - lengths
        shared = np.unique(kind[self.decision] * WIDEST + wave, return_inverse=True)[1]
        self.pool = np.eye(shared.max() + 1)[shared]
        ordered = space.ordered[self.decision]
        self.trend = (ordered & (wave == 0)).astype(float)
        # log weight of each feature = design @ theta[6:]
        self.design = np.column_stack(
            [ordered & (wave > 0), np.eye(count)[self.decision], np.eye(len(kinds))[kind[self.decision]]]
        )
        self.centre = np.r_[
            P["add"],
            P["shared"],
            P["trend"],
            P["full"],
            P["reach"],
            P["noise"],
            P["rough"],
            np.zeros(count + len(kinds)),
        ]
        self.width = np.r_[
            P["sd"],
            P["sd"],
            P["sd"],
            P["sd"],
            P["lsd"],
            P["nsd"],
            P["rsd"],
            np.full(count, P["ard"]),
            np.full(len(kinds), P["group"]),
        ]
        self.theta = self.centre.copy()
        self.step, self.sign = 0.2 * self.width, np.zeros(len(self.theta))

    def features(self, points):
        return self.table[self.starts + points[:, self.decision]]

    def _embed(self, features):
        scaled = features * self.scale
        return scaled, scaled @ self.pool, scaled @ self.trend, np.square(scaled).sum(1)

    def _parts(self, left, right):
        dot = left[0] @ right[0].T
        distance = self.amp[4] * (left[3][:, None] + right[3] - 2 * dot)
        return dot, left[1] @ right[1].T, np.outer(left[2], right[2]), np.exp(-distance), distance

    def _sum(self, parts):
        return 1 + sum(a * part for a, part in zip(self.amp[:4], parts))

    def _factor(self, features):
        self.amp, self.scale = np.exp(self.theta[:6]), np.exp(self.design @ self.theta[6:] / 2)
        self.own = self._embed(features)
        parts = self._parts(self.own, self.own)
        kernel = self._sum(parts)
        kernel.flat[:: len(kernel) + 1] += self.amp[5] + 1e-6
        self.root = lapack.dtrtri(lapack.dpotrf(kernel, lower=1)[0], lower=1)[0]
        return parts

    def fit(self, points, values, steps):
        features, y = self.features(points), warp(values)
        self.y = y
        self.step = np.maximum(self.step, 0.05 * self.width)
        for _ in range(steps):
            parts = self._factor(features)
            inverse = self.root.T @ self.root
            alpha = inverse @ y
            m = (np.outer(alpha, alpha) * len(y) / (y @ alpha + 1e-12) - inverse) / 2
            a, (x, pooled, trend, _) = self.amp, self.own
            full = a[3] * m * parts[3]
            top = [a[i] * np.vdot(m, parts[i]) for i in range(4)] + [-np.vdot(full, parts[4]), a[5] * m.trace()]
            each = (
                x
                * (
                    (a[0] * m + 2 * a[4] * full) @ x
                    - 2 * a[4] * full.sum(1)[:, None] * x
                    + a[1] * (m @ pooled) @ self.pool.T
                    + a[2] * np.outer(m @ trend, self.trend)
                )
            ).sum(0)
            sign = np.sign(np.r_[top, each @ self.design] - (self.theta - self.centre) / self.width**2)
            self.step = np.minimum(self.step * np.where(sign * self.sign < 0, 0.5, 1.2), 0.4 * self.width)
            self.sign = sign
            self.theta = self.theta + sign * self.step
        self._factor(features)
        self.white = self.root @ y
        self.signal = (self.white @ self.white + 1e-12) / len(y)
        self.fitted = y - self.amp[5] * (self.root.T @ self.white)

    def predict(self, points):
        new = self._embed(self.features(points))
        cross = self._sum(self._parts(new, self.own)) @ self.root.T
        a = self.amp
        prior = 1 + a[0] * new[3] + a[1] * np.square(new[1]).sum(1) + a[2] * new[2] ** 2 + a[3]
        return cross @ self.white, np.sqrt(self.signal * np.maximum(prior - np.square(cross).sum(1), 1e-12))
