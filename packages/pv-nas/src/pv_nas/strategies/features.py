"""Points as vectors, in which the surrogate measures likeness."""

import numpy as np

from pv_nas.space import Space

WIDEST = 32  # features of one decision


def codes(size: int, ordered: bool, random: np.random.Generator) -> np.ndarray:
    """(size, W) a vector for each value of a decision, of mean squared length 1.

    They are cosine waves. At full strength, these put all values equally far apart. Weakened by their frequency,
    as in a random walk, they keep neighbours close.
    """
    if ordered or size <= WIDEST + 1:
        waves = np.arange(1, min(size, WIDEST + 1))
        table = np.cos(np.pi * np.outer(np.arange(size) + 0.5, waves) / size) / (waves if ordered else 1)
    else:
        table = random.standard_normal((size, WIDEST))  # nearly equally far apart
    return table / np.sqrt(np.square(table).sum(1).mean())


class Features:
    """The codes of a point's D decisions, side by side: F numbers. Decisions with the same values are of one kind.

    Attributes:
        decision, kind: (F,) to which each feature belongs.
        bend: (F,) bool, the features of an ordered decision after its first, which is its slope.
        sums: (F, S) adds up each feature over the decisions of its kind, and in the last column all slopes.
    """

    def __init__(self, space: Space, random: np.random.Generator) -> None:
        _, firsts, kinds = np.unique([repr(space.values[name]) for name in space.free], True, True)
        kinds = firsts.argsort().argsort()[kinds]  # in order of appearance, as a repr may hold an address
        tables = [codes(space.sizes[first], space.ordered[first], random) for first in np.sort(firsts)]
        widths = np.array([table.shape[1] for table in tables])[kinds]
        self.decision, self.kind = np.arange(len(kinds)).repeat(widths), kinds.repeat(widths)
        wave = np.concatenate([np.arange(width) for width in widths])
        self._table = np.concatenate([table.T.ravel() for table in tables]) / np.sqrt(len(kinds))
        self._starts = np.cumsum([0] + [table.size for table in tables])[self.kind] + wave * space.sizes[self.decision]
        ordered = space.ordered[self.decision]
        self.bend = ordered & (wave > 0)
        columns, counts = np.unique(self._starts, return_counts=True)
        self.sums = np.column_stack([self._starts[:, None] == columns[counts > 1], ordered & (wave == 0)]).astype(float)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """(N, F) from (N, D) indices."""
        return self._table[self._starts + points[:, self.decision]]
