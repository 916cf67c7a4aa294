"""What a search found: the best trial, the table of all, and their Pareto fronts."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pv_nas.errors import unknown
from pv_nas.trial import COLUMNS, Choices, Trial, no_result


class Result:
    """Only complete trials can be best or on a front.

    Attributes:
        records: the trials, in the order in which they ended.
        seconds: the time spent, over all sittings.
    """

    def __init__(self, decisions: Sequence[str], records: Sequence[Trial], seconds: float) -> None:
        self._decisions, self.records, self.seconds = list(decisions), list(records), seconds
        self._measures = list(dict.fromkeys(name for trial in records for name in trial.measures))

    @property
    def best(self) -> Choices:
        """The choices with the lowest value; of equals, the first."""
        return dict(self._winner.choices)

    @property
    def value(self) -> float:
        return self._winner.value

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial: its decisions, value, state, seconds, cause and measures."""
        columns = {name: _column([trial.choices[name] for trial in self.records]) for name in self._decisions}
        columns |= {name: [getattr(trial, name) for trial in self.records] for name in COLUMNS}
        columns |= {name: [trial.measures.get(name, math.nan) for trial in self.records] for name in self._measures}
        return pd.DataFrame(columns).rename_axis("trial")

    @property
    def pareto(self) -> pd.DataFrame:
        """The front over the value and every measure."""
        return self.front()

    def front(self, *names: str) -> pd.DataFrame:
        """The rows that no other beats in one of `names` and matches in the rest, sorted by them.

        Lower is better, and a missing measure is the worst. Equal rows all stay.
        """
        known = ["value", *self._measures]
        for name in names:
            if name not in (*known, "seconds"):
                raise unknown("measure", name, known)
        complete = self.trials[self.trials["state"] == "complete"]
        return complete.iloc[_undominated(complete[list(names) or known].to_numpy(float, na_value=np.inf))]

    def __repr__(self) -> str:
        found = any(trial.state == "complete" for trial in self.records)
        return f"Result({len(self.records)} trials" + (f", value={self.value:g}, best={self.best})" if found else ")")

    @cached_property
    def _winner(self) -> Trial:
        if not (complete := [trial for trial in self.records if trial.state == "complete"]):
            raise no_result(self.records)
        return min(complete, key=lambda trial: trial.value)


def _column(values: list[Any]) -> pd.Series:
    """Values other than numbers stay as they are: pandas would turn [1, None] into [1.0, NaN]."""
    kinds = set(map(type, values))
    plain = kinds <= {int, float} or (len(kinds) == 1 and np.isscalar(values[0]))
    return pd.Series(values, dtype=None if plain else object)


def _undominated(costs: np.ndarray) -> np.ndarray:
    """The indices of the front of (N, K) costs. Among distinct sorted rows, only an earlier one can dominate."""
    rows, inverse = np.unique(costs, axis=0, return_inverse=True)
    inverse, keep = inverse.ravel(), np.ones(len(rows), bool)
    if rows.shape[1] == 2:
        keep[1:] = rows[1:, 1] < np.minimum.accumulate(rows[:-1, 1])
    else:
        front, count = np.empty(rows[:, 1:].T.shape), 0
        for index, row in enumerate(rows[:, 1:]):
            keep[index] = not (front[:, :count] <= row[:, None]).all(0).any()
            if keep[index]:
                front[:, count] = row
                count += 1
    order = np.argsort(inverse, kind="stable")
    return order[keep[inverse[order]]]
