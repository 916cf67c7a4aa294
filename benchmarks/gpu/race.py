"""Several ways to do the same work on the GPU. One that fails or is wrong costs only its own figures."""

import traceback
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch

import pv_ops

from ..harness import Group, alternate, check_close, pick
from . import device

# The arguments of `check_close`, against an answer in float32 with TF32 off.
TOLERANCE = {"float32": (1e-4, 1.0), "TF32": (0.02, 0.99), "float16": (0.02, 0.99), "bfloat16": (0.1, 0.99)}
KERNELS, REFERENCES = partial(pv_ops.gpu_kernels, True), partial(pv_ops.gpu_kernels, False)
CALLS = pick(3, 1)  # up to the answer that is checked: torch.compile warms up, captures, and only then replays


class Side(NamedTuple):
    run: Callable
    check: Callable  # raises AssertionError for a wrong answer; it also serves as the warm-up


def side(run, check):
    """A side whose answer must pass `check`."""

    def verify():
        for _ in range(CALLS):
            got = run()
        check(got)

    return Side(run, verify)


def agrees(want, precision, layout=lambda got: got, slack=1):
    tolerance, share = TOLERANCE[precision]
    return lambda got: check_close("the answer", layout(got).float(), want, slack * tolerance, share)


def inside(run, *contexts):
    """`run`, within a new context from each of these functions."""
    for context in contexts:
        run = _inside(run, context)
    return run


def _inside(run, context):
    def call():
        with context():
            return run()

    return call


@contextmanager
def cudnn_benchmark():
    """cuDNN tries its algorithms on each new shape, and keeps the fastest."""
    torch.backends.cudnn.benchmark = device.alone
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = False


class Race(Group):
    """A group whose figures are the times of its sides, and ratios of those.

    Attributes:
        ratios: the figure above and the figure below the line, by the name of the ratio.
        compiled: the sides that are slow to compile. Other processes call them ahead, to fill the disk caches.
        seconds: roughly how long a row is timed.
        patience: the seconds after which a side counts as hung.
    """

    cases, figures, ratios, compiled = {}, {}, {}, ()
    seconds, patience = 0.5, 90

    @staticmethod
    def sides(*args):
        """Each `Side` by name, in the order of their first calls."""
        raise NotImplementedError

    @classmethod
    def extras(cls, name, side):
        """Other figures of a side that is right."""
        return {}

    @classmethod
    def warm(cls, *args):
        for name, side in cls.sides(*args).items():
            if name in cls.compiled:
                side.run()

    @classmethod
    def measure(cls, *args, without, trying):
        """The figures, and what went wrong by side. `trying` hears which side to blame if the process ends now."""
        sides = {name: side for name, side in cls.sides(*args).items() if name not in without}
        runs, errors = {}, {}
        for name, side in sides.items():
            trying(name)
            try:
                try:
                    side.check()
                except AssertionError:  # still timed, for the message
                    errors[name] = traceback.format_exc()
                    side.run()  # unless the assertion was its own
                device.synchronize()
                runs[name] = inside(side.run, _synchronized)
            except Exception:
                if not device.usable():
                    raise
                errors[name] = traceback.format_exc()
        trying(None)
        figures = alternate(runs, seconds=cls.seconds, warm=True)
        for name in errors.keys() & figures.keys():
            seconds = figures.pop(name)
            errors[name] = errors[name].rstrip() + pick(f"; it took {1e3 * seconds:.3g} ms", "")
        for name in list(figures):
            figures |= cls.extras(name, sides[name])
        for name, (above, below) in cls.ratios.items():
            if above in figures and below in figures:
                figures[name] = figures[above] / figures[below]
        return figures, errors


@contextmanager
def _synchronized():
    yield
    device.synchronize()
