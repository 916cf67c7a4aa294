"""Time several ways of doing the same work, in turns, so that a slow spell of the machine hits them all."""

import statistics
from time import perf_counter

from .group import QUICK

ROUNDS, MOST_ROUNDS = (1, 1) if QUICK else (3, 25)
TURN = 0 if QUICK else 0.02  # seconds; a shorter call repeats, so that waking its threads does not count


def alternate(runs, check=None, seconds=2.0, summary=statistics.median, warm=False):
    """The seconds of one call to each of the named runs. Rounds go on for about `seconds`.

    Unless they are `warm`, each run is first called once, and `check` is given their answers by name.
    """
    answers = {} if warm else {name: run() for name, run in runs.items()}
    if check:
        check(answers)
    del answers
    samples, end = {name: [] for name in runs}, perf_counter() + seconds
    for number in range(MOST_ROUNDS):
        if number >= ROUNDS and perf_counter() > end:
            break
        for name, run in runs.items():
            samples[name].append(_turn(run))
    return {name: summary(times) for name, times in samples.items()}


def _turn(run):
    calls, start = 0, perf_counter()
    while True:
        run()
        calls += 1
        if (spent := perf_counter() - start) >= TURN:
            return spent / calls
