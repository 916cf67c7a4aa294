import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pv_nas.strategies import adaptation, mutation
from pv_nas.strategies.adaptation import ADAPTIVE_SINE, FIXED_SINE, HISTORY, SETTING, TRIGONOMETRIC, Adaptation

# Strategy, F, CR and frequency. The gains are 1, 3, 4 and none.
SETTINGS = np.array(
    [(ADAPTIVE_SINE, 0.2, 0.1, 0.4), (ADAPTIVE_SINE, 0.6, 0.5, 0.8), (TRIGONOMETRIC, 1, 0.9, 1), (FIXED_SINE, 1, 1, 1)],
    SETTING,
)
GAINS = np.array([1.0, 3, 4, 0])


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_sinusoids_by_hand():
    assert_allclose([adaptation.shrinking_sine(g, 10) for g in (1, 2, 3, 4, 5)], [0.05, 0.5, 0.85, 0.5, 0.25])
    assert_allclose(adaptation.growing_sine(3, 10, np.array([1 / 12, 1 / 4, 1 / 36])), [0.65, 0.35, 0.575])


@pytest.mark.parametrize(
    ("options", "want"),
    [
        ({}, [1.12 / 2, 5.2 / 8, 2.08 / 2.8]),
        ({"plain_mean": True}, [0.4, 0.5, 0.8 / 1.2]),
        ({"learning_rate": 0.1}, [0.506, 0.515, 0.45 + 0.208 / 2.8]),
    ],
)
def test_memories_by_hand(random, options, want):
    learner = Adaptation(random, 10, **options)
    for gains in 0 * GAINS, GAINS, GAINS:  # a generation without a success moves nothing
        learner.learn(SETTINGS, gains)
    for name, mean in zip(("scale", "rate", "frequency"), want, strict=True):
        assert_allclose(learner.memory[name], [mean, mean, 0.5, 0.5, 0.5])


def test_chances_by_hand(random):
    learner = Adaptation(random, 4)
    assert_allclose(learner.chances(), [1 / 3, 1 / 3, 0, 1 / 3])
    learner.learn(SETTINGS, GAINS)  # merits of 1/3, 3/4 and 2/3
    assert_allclose(learner.chances(), [0.05 + 0.85 * 4 / 21, 0.05 + 0.85 * 9 / 21, 0, 0.05 + 0.85 * 8 / 21])
    for _ in range(4):
        learner.learn(SETTINGS[:1], GAINS[:1])
    assert_allclose(learner.chances(), [0, 0, 0.05 + 0.9 * 3 / 7, 0.05 + 0.9 * 4 / 7])
    learner.learn(SETTINGS[:1], GAINS[:1])  # the first generation is forgotten
    assert_allclose(learner.chances(), [0, 0, 0.5, 0.5])


def test_settings_follow_their_schedules_and_distributions(random):
    learner = Adaptation(random, 10)
    learner.generation = 3
    early = learner.draw(3000)
    assert_allclose(np.bincount(early["strategy"]) / 3000, [1 / 3, 1 / 3, 0, 1 / 3], atol=0.03)
    assert_allclose(early["scale"][early["strategy"] == FIXED_SINE], 0.85)
    growing = early[early["strategy"] == ADAPTIVE_SINE]
    assert_allclose(growing["scale"], 0.5 + 0.15 * np.sin(6 * np.pi * growing["frequency"]))
    learner.generation, learner.memory["scale"][:], learner.memory["rate"][:] = 6, 0.2, 0.6
    late = learner.draw(3000)
    assert set(late["strategy"]) == {HISTORY, TRIGONOMETRIC}
    plain = stats.cauchy(0.2, 0.1).rvs(4000, random)
    assert stats.ks_2samp(late["scale"], np.minimum(plain[plain > 0], 1)).pvalue > 0.01
    assert stats.ks_1samp(late["rate"], stats.norm(0.6, 0.1).cdf).pvalue > 0.01


def test_mutants_match_the_papers_equations(random):
    pool, values = random.random((9, 3)), np.array([-3.0, -8, -1, -7, -2, -5])  # three more are in the archive
    settings, parents = Adaptation(random, 10).draw(300), random.integers(6, size=300)
    members, weights = mutation.donors(random, settings, parents, values, 2, 9)
    for setting, parent, own, weight in zip(settings, parents, members, weights, strict=True):
        u, a, b, c = pool[own]
        if setting["strategy"] == TRIGONOMETRIC:
            assert len({parent, *own[1:]}) == 4
            p, q, r = (values[own[1:]] + 8) / (values[own[1:]] + 8).sum()
            want = (a + b + c) / 3 + (q - p) * (a - b) + (r - q) * (b - c) + (p - r) * (c - a)
        else:
            assert (own[0], own[1] in (1, 3), own[2] < 6, len({parent, *own[2:]})) == (parent, True, True, 3)
            want = u + setting["scale"] * (a - u) + setting["scale"] * (b - c)
        assert_allclose(weight @ pool[own], want, atol=1e-9)
    assert members[:, 3].max() == 8


def test_trigonometric_mutation_by_hand():
    excess = mutation.excess(np.array([-5, -4, -2, math.inf]))
    assert_allclose(excess, [0, 1 / 3, 1, 1])
    assert_allclose(mutation.trigonometric(excess[:3]), [4 / 3, 7 / 12, -11 / 12])
    assert_allclose(mutation.trigonometric(np.zeros(3)), 1 / 3)


def test_crossover_takes_at_least_one_coordinate(random):
    taken = mutation.cross(random, np.ones((3, 1000)), np.zeros(1000), np.array([0, 0.3, 1])).sum(1)
    assert taken.tolist() == [1, pytest.approx(300, abs=45), 1000]
