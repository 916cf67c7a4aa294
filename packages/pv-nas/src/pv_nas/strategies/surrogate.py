"""A Gaussian process over a discrete space."""

import numpy as np
from scipy.linalg import lapack

from pv_nas.space import Space
from pv_nas.strategies.features import Features
from pv_nas.strategies.mutation import excess

# The mean and deviation of each hyperparameter's logarithm, before any result.
PRIOR = {
    "own": (-0.3, 0.7),  # the effect of each decision alone
    "shared": (-1.0, 0.7),  # an effect that the decisions of a kind have in common
    "trend": (-2.5, 0.7),  # a slope that all ordered decisions have in common
    "joint": (0.9, 0.7),  # interactions
    "decay": (-1.5, 0.5),  # how fast they fade with distance
    "noise": (-3.0, 1.8),
    "bend": (-1.0, 0.7),  # the weight of bends, where slopes have 1
}
WEIGHT = 0.0, 0.5  # the same for the weight of each decision, and of each kind
JITTER = 1e-6
WORST = 30  # in typical distances from the best


def warp(values: np.ndarray) -> np.ndarray:
    """Standardised logarithms of the distance from the best, so that neither scale nor outliers hide the good end."""
    above, failed = excess(values), np.isinf(values)
    worse = above[(above > 0) & ~failed]
    typical = np.median(worse) if len(worse) else 1
    warped = np.log1p(np.minimum(above, WORST * typical) / typical)  # a failure ties with the worst result
    return (warped - warped.mean()) / (warped.std() or 1)


class Surrogate:
    """Its kernel is 1 + own x·x' + shared s·s' + trend t t' + joint exp(-decay |x - x'|²), times a fitted scale.

    x are the weighted features, and s and t their `sums`. It models the `warp` of the values.

    Attributes:
        logs: the hyperparameters of PRIOR, then the weights of the decisions and of their kinds.
        fitted: (N,) the posterior mean at the points of the last `fit`.
    """

    def __init__(self, space: Space, random: np.random.Generator) -> None:
        self.features = Features(space, random)
        self.decisions = len(space.sizes)
        prior = [*PRIOR.values(), *[WEIGHT] * (self.decisions + self.features.kind.max() + 1)]
        self.centres, self.widths = np.array(prior).T
        self.logs = self.centres.copy()
        self._strides, self._signs = 0.2 * self.widths, np.zeros(len(prior))

    def fit(self, points: np.ndarray, values: np.ndarray, steps: int) -> None:
        """Take in (N, D) points, and move the hyperparameters so many steps up their posterior, by Rprop."""
        self._points, self._targets = points, warp(values)
        self._strides = np.maximum(self._strides, 0.05 * self.widths)
        self._solve()
        for _ in range(steps):
            signs = np.sign(self.gradient())
            self._strides = np.minimum(self._strides * np.where(signs * self._signs < 0, 0.5, 1.2), 0.4 * self.widths)
            self.logs, self._signs = self.logs + signs * self._strides, signs
            self._solve()
        self.fitted = self._targets - (self._noise + JITTER) * (self._root.T @ self._white)

    def expect(self, points: np.ndarray) -> None:
        """Until the next `fit`, assume that these points will disappoint a little."""
        mean, deviation = self.predict(points)
        self._points, self._targets = np.vstack([self._points, points]), np.r_[self._targets, mean + deviation]
        self._solve()

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and deviation of the warped value, without noise."""
        x = self.features(points) * self._weights
        sums = x @ self.features.sums
        white = self._kernel(x, sums)[0] @ self._root.T
        prior = 1 + self._own * np.square(x).sum(1) + np.square(sums) @ self._common + self._joint
        return white @ self._white, np.sqrt(self._scale * np.maximum(prior - np.square(white).sum(1), 0))

    def gradient(self) -> np.ndarray:
        """Of the log posterior, by `logs`. The scale is at its best for any of them."""
        x, features = self._x, self.features
        alpha = self._root.T @ self._white
        pull = (np.outer(alpha, alpha) / self._scale - self._root.T @ self._root) / 2  # the gradient by the kernel
        joint = pull * self._interactions
        by_own = self._own * (x * (pull @ x)).sum(0)
        by_distance = 2 * self._decay * (x * (joint @ x - joint.sum(1)[:, None] * x)).sum(0)
        pulled = pull @ self._sums * self._common
        by_sum = (self._sums * pulled).sum(0)
        by_feature = by_own + by_distance + (x * (pulled @ features.sums.T)).sum(0)
        likelihood = np.concatenate([
            [by_own.sum(), by_sum[:-1].sum(), by_sum[-1], joint.sum(), by_distance.sum(), self._noise * pull.trace()],
            [by_feature @ features.bend],
            np.bincount(features.decision, by_feature),
            np.bincount(features.kind, by_feature),
        ])  # fmt: skip
        return likelihood - (self.logs - self.centres) / self.widths**2

    def _solve(self) -> None:
        features, (named, decisions, kinds) = (
            self.features,
            np.split(self.logs, np.cumsum([len(PRIOR), self.decisions])),
        )
        self._own, shared, trend, self._joint, self._decay, self._noise, bend = np.exp(named)
        self._common = np.append(np.full(features.sums.shape[1] - 1, shared), trend)
        self._weights = np.sqrt(bend**features.bend * np.exp(decisions[features.decision] + kinds[features.kind]))
        self._x = features(self._points) * self._weights
        self._sums, self._lengths = self._x @ features.sums, np.square(self._x).sum(1)
        kernel, self._interactions = self._kernel(self._x, self._sums)
        kernel.flat[:: len(kernel) + 1] += self._noise + JITTER
        self._root = lapack.dtrtri(lapack.dpotrf(kernel, lower=1)[0], lower=1)[0]  # the Cholesky factor's inverse
        self._white = self._root @ self._targets
        self._scale = np.square(self._white).mean() or 1

    def _kernel(self, x: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Against the known points: all of it, and its last term."""
        dots = x @ self._x.T
        distances = np.square(x).sum(1)[:, None] + self._lengths - 2 * dots
        interactions = self._joint * np.exp(-self._decay * distances)
        return 1 + self._own * dots + (sums * self._common) @ self._sums.T + interactions, interactions
