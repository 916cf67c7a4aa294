"""A group is a table of cases and figures. It is declared once, for asv and for the report."""

import hashlib
import math
import os
import pickle
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

QUICK = bool(os.environ.get("PV3D_QUICK"))  # small inputs and no targets; errors and wrong answers still fail
THREADS = 2


def pick(full, quick):
    return quick if QUICK else full


@dataclass(frozen=True)
class Figure:
    """A column. asv takes any rise for a regression, so values are kept in a form where lower is better."""

    title: str
    style: str = "ms"  # a key of STYLES

    @property
    def unit(self):
        return STYLES[self.style][0]

    def show(self, value):
        return STYLES[self.style][1](value)


class Target(NamedTuple):
    title: str  # of its line in the summary
    most: float


def digits(value):
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.1f}" if abs(value) >= 9.995 else f"{value:.2f}"


STYLES = {  # the unit in asv, and how the report shows a value
    "ms": ("seconds", lambda value: digits(1e3 * value)),
    "us": ("seconds", lambda value: digits(1e6 * value)),
    "s": ("seconds", lambda value: f"{value:.2f} s"),
    "MB": ("bytes", lambda value: digits(value / 1e6)),
    "speed-up": ("ratio", lambda value: f"{1 / value:.2f}×"),
    "times": ("ratio", lambda value: f"{value:.1f}×"),
    "share": ("ratio", lambda value: f"{100 * value:.0f} %"),
    "reached": ("ratio", lambda value: f"{100 / value:.0f} %"),
    "rate": ("seconds per GFLOP", lambda value: digits(1 / value)),
    "count": ("count", lambda value: f"{value:,.0f}"),
    "millions": ("count", lambda value: digits(value / 1e6)),
    "score": ("points below 100", lambda value: f"{100 - value:.2f}"),
    "points": ("points", lambda value: f"{value:.3f}"),
    "no": ("flag", lambda value: "no" if value else "yes"),
}


def once(function, *args):
    """function(*args), computed once in a run. asv reads each figure in a new process, in a folder that they share.

    A failure is remembered too, and so is a call that took its process down.
    """
    name = f"{function.__module__}.{function.__qualname__}{args}"
    path = Path(hashlib.sha256(name.encode()).hexdigest())
    if not path.exists():
        path.write_bytes(pickle.dumps((None, "it crashed or timed out")))
        try:
            outcome = function(*args), None
        except Exception:
            outcome = None, traceback.format_exc()
        path.write_bytes(pickle.dumps(outcome))
    value, error = pickle.loads(path.read_bytes())
    if error:
        raise RuntimeError(f"{name} failed: {error}")
    return value


class Group:
    """A subclass gets a benchmark `track_NAME` for each figure, and `track_target`, which fails on a miss.

    So a miss fails the run, and all figures are still kept.

    Attributes:
        cases: the arguments of `measure`, by the name of the row.
        figures: the columns, by name.
    """

    version = pick("1", "quick")  # raise it in a group whose figures no longer compare with the kept ones
    param_names = ("case",)
    timeout = 1800

    @staticmethod
    def measure(*args):
        """The figures of one case, by name. One that is left out does not apply."""
        raise NotImplementedError

    @staticmethod
    def targets(*args):
        """The `Target` of each figure that has one in this case."""
        return {}

    def __init_subclass__(cls):
        cls.params = [list(cls.cases)]
        for name, figure in cls.figures.items():
            cls._track(name, figure.unit, lambda self, folder, case, name=name: self.row(case).get(name, math.nan))
        if any(cls.targets(*args) for args in cls.cases.values()):
            cls._track("target", "misses", lambda self, folder, case: self._hold(case))

    @classmethod
    def _track(cls, name, unit, function):
        function.unit, function.pretty_source = unit, ""
        setattr(cls, f"track_{name}", function)

    def setup_cache(self):
        """With this defined, asv runs all benchmarks of a commit in one temporary folder."""
        return str(Path.cwd())

    @classmethod
    def row(cls, case):
        os.environ["OMP_NUM_THREADS"] = str(THREADS)  # for peers, which are imported later
        torch.set_num_threads(THREADS)
        torch.manual_seed(0)
        return once(cls.measure, *cls.cases[case])

    @classmethod
    def missed(cls, case, row):
        """The figures that miss their target, or are absent."""
        targets = cls.targets(*cls.cases[case])
        return [name for name, target in targets.items() if not row.get(name, math.nan) <= target.most]

    def _hold(self, case):
        row, targets = self.row(case), self.targets(*self.cases[case])
        misses = []
        for name in () if QUICK else self.missed(case, row):
            (title, most), show = targets[name], self.figures[name].show
            misses.append(f"{title}: {show(row.get(name, math.nan))} misses the target of {show(most)}")
        if misses:
            raise SystemExit("\n".join(misses))
        return 0 if targets else math.nan
