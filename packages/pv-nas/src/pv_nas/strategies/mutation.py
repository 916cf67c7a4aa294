"""SHSADE's operators, for many trial vectors at once.

Both mutations are weighted sums of four members, with weights that add up to 1.
"""

import numpy as np

from pv_nas.strategies.adaptation import TRIGONOMETRIC


def donors(
    random: np.random.Generator, settings: np.ndarray, parents: np.ndarray, values: np.ndarray, elite: int, pool: int
) -> tuple[np.ndarray, np.ndarray]:
    """The members that make each mutant, and their weights: (T, 4) each.

    Args:
        settings: (T,) of SETTING.
        parents: (T,) indices of members.
        values: (N,) of the members, N >= 4.
        elite: how many of the best members may be pbest.
        pool: N, plus the size of an archive that follows the members. Only r2 of current-to-pbest comes from it.
    """
    count, size = len(parents), len(values)
    keys = random.random((count, pool))
    keys[np.arange(count), parents] = np.inf
    others = keys[:, :size].argsort(1)[:, :3]  # distinct, and not the parent
    keys = random.random((count, pool))
    keys[np.arange(count), parents] = keys[np.arange(count), others[:, 0]] = np.inf
    pbest = values.argsort(kind="stable")[random.integers(elite, size=count)]
    members = np.column_stack([parents, pbest, others[:, 0], keys.argmin(1)])
    weights = current_to_pbest(settings["scale"])
    rows = settings["strategy"] == TRIGONOMETRIC
    members[rows, 1:] = others[rows]
    weights[rows, 0], weights[rows, 1:] = 0, trigonometric(excess(values)[others[rows]])
    return members, weights


def current_to_pbest(scale: np.ndarray) -> np.ndarray:
    """The weights of the parent, pbest, r1 and r2 in parent + F (pbest - parent) + F (r1 - r2)."""
    return np.column_stack([1 - scale, scale, scale, -scale])


def trigonometric(excesses: np.ndarray) -> np.ndarray:
    """The weights of three members: their centre, moved along each side of the triangle towards the better end."""
    shares = excesses + 1e-12
    return 4 / 3 - 3 * shares / shares.sum(-1, keepdims=True)


def excess(values: np.ndarray) -> np.ndarray:
    """How far each value is above the best, from 0 to 1. A failure counts as 1."""
    finite, result = np.isfinite(values), np.ones(len(values))
    if finite.any():
        above = values[finite] / 2 - values[finite].min() / 2  # halves cannot overflow
        result[finite] = above / (above.max() or 1)
    return result


def cross(random: np.random.Generator, mutants: np.ndarray, partners: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Binomial crossover of (T, D) vectors. At least one coordinate is the mutant's."""
    count, length = mutants.shape
    chosen = random.random((count, length)) < rates[:, None]
    chosen[np.arange(count), random.integers(length, size=count)] = True
    return np.where(chosen, mutants, partners)
