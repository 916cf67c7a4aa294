import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist

from pv_nas.space import Space
from pv_nas.strategies.features import Features, codes
from pv_nas.strategies.surrogate import JITTER, PRIOR, Surrogate, warp

SPACE = Space({"a": [1, 2, 3], "op": ["x", "y", "z"], "b": [1, 2, 3], "c": [8, 16], "op2": ["x", "y", "z"]})
POINTS = np.random.default_rng(0).permutation(list(itertools.product(*map(range, SPACE.sizes))))
VALUES = POINTS @ [1, 0.3, -2, 1, 0.5] + POINTS[:, 0] * POINTS[:, 1]


def fitted(values, steps, count=30):
    surrogate = Surrogate(SPACE, np.random.default_rng(0))
    surrogate.fit(POINTS[:count], values[:count], steps)
    return surrogate


def plain_kernel(logs):
    """Between all POINTS, and the noise. The nine features are two for each decision, but one for "c"."""
    own, shared, trend, joint, decay, noise, bend = np.exp(logs[: len(PRIOR)])
    decisions, kinds = np.exp(logs[len(PRIOR) : -3]), np.exp(logs[-3:])
    weights = (decisions * kinds[[0, 1, 0, 2, 1]]).repeat([2, 2, 2, 1, 2]) * [1, bend, 1, 1, 1, bend, 1, 1, 1]
    x = Features(SPACE, None)(POINTS) * np.sqrt(weights)
    sums, slope = x[:, :4] + x[:, [4, 5, 7, 8]], x[:, [0, 4, 6]].sum(1)
    linear = own * x @ x.T + shared * sums @ sums.T + trend * np.outer(slope, slope)
    return 1 + linear + joint * np.exp(-decay * cdist(x, x, "sqeuclidean")), noise + JITTER


def test_predictions_match_a_dense_solve():
    surrogate, targets = fitted(VALUES, 5), warp(VALUES[:30])
    kernel, noise = plain_kernel(surrogate.logs)
    inverse, across = np.linalg.inv(kernel[:30, :30] + noise * np.eye(30)), kernel[:, :30]
    mean, deviation = surrogate.predict(POINTS)
    assert_allclose(mean, across @ inverse @ targets, atol=1e-8)
    assert_allclose(deviation**2, np.diag(kernel - across @ inverse @ across.T) * (targets @ inverse @ targets) / 30)
    assert_allclose(surrogate.fitted, mean[:30], atol=1e-8)


def test_the_gradient_matches_finite_differences():
    surrogate, targets = fitted(VALUES, 2), warp(VALUES[:30])

    def posterior(logs):
        kernel, noise = plain_kernel(logs)
        kernel = kernel[:30, :30] + noise * np.eye(30)
        misfit = 30 * np.log(targets @ np.linalg.solve(kernel, targets)) + np.linalg.slogdet(kernel)[1]
        return -(misfit + np.square((logs - surrogate.centres) / surrogate.widths).sum()) / 2

    steps = 1e-5 * np.eye(len(surrogate.logs))
    want = [(posterior(surrogate.logs + step) - posterior(surrogate.logs - step)) / 2e-5 for step in steps]
    assert_allclose(surrogate.gradient(), want, atol=1e-5)


def test_a_large_noise_is_learnt_and_seen_through():
    noisy = VALUES + np.random.default_rng(1).normal(0, VALUES.std(), len(VALUES))
    clean, rough = fitted(VALUES, 30, 80), fitted(noisy, 30, 80)
    noise = list(PRIOR).index("noise")
    assert rough.logs[noise] > clean.logs[noise] + math.log(100)
    assert np.corrcoef(rough.fitted, VALUES[:80])[0, 1] > 0.85 > np.corrcoef(noisy[:80], VALUES[:80])[0, 1]


def test_a_point_that_is_out_loses_its_appeal():
    surrogate, point = fitted(VALUES, 5, 12), POINTS[-1:]
    mean, deviation = surrogate.predict(point)
    surrogate.expect(point)
    later_mean, later_deviation = surrogate.predict(point)
    assert later_mean > mean
    assert later_deviation < 0.7 * deviation


def test_codes_keep_an_order_only_where_there_is_one():
    random = np.random.default_rng(0)
    assert_allclose(pdist(codes(5, False, random)), math.sqrt(2.5))
    assert pdist(codes(200, False, random)).min() > 0.6
    ordered = codes(1000, True, random)
    assert (np.diff(np.linalg.norm(ordered[[1, 10, 100, 500, 999]] - ordered[0], axis=1)) > 0).all()


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-300, 0), (1e306, 0), (1, -1e6)])
def test_warp_by_hand_at_any_scale(scale, shift):
    want = np.log([1, 1.25, 1.5, 2.5, 31, 31])  # the typical distance is 4; the outlier and the failure are capped
    got = warp(np.array([-100, -99, -98, -94, 100, math.inf]) * scale + shift)
    assert_allclose(got, (want - want.mean()) / want.std())
