"""Parity while other processes compile, then one group at a time with the GPU to itself, all before a deadline."""

from contextlib import ExitStack, suppress
from time import monotonic

from ..harness import pick
from . import device, parity, worker
from .child import Stopped
from .groups import GROUPS

STEPS = ["Parity", *GROUPS]


def run(results, end):
    groups = [GROUPS[name] for name in results.groups]
    total = end - monotonic()
    tested, warmed = (end - 0.3 * total, end - 0.6 * total) if groups else (end, end)
    with ExitStack() as stack:
        warming = [stack.enter_context(worker.start(rows, ahead=True)) for rows in _to_warm(groups)]
        if results.parity:
            test(results, tested)
        for child in warming:
            with suppress(Stopped, TimeoutError):  # what failed here fails again when it is measured
                list(child.records(warmed))
    for done, group in enumerate(groups):
        # Three times an even share of what is left, so that a slow group cannot starve the rest.
        measure(results, group, min(monotonic() + (end - monotonic()) * 3 / (len(groups) - done), end))
    for group in groups:
        measure(results, group, end)


def test(results, end):
    with parity.start(max(device.room() // 2, 1)) as child:
        try:
            for record in child.records(end):
                results.add_test(**record)
        except Stopped as stop:
            results.end_parity(str(stop))
        except TimeoutError:
            results.end_parity(f"{child.output()}\nran out of time")
        else:
            results.end_parity(None)


def measure(results, group, end):
    """The rows that are left. If a side ends its process or hangs, the row starts again without it."""
    name, fatal = group.__name__, {}
    left = results.unfinished(name)
    while left and monotonic() < end:
        side = None
        with worker.start([(group, case) for case in left], without=fatal) as child:
            try:
                for record in child.records(end, group.patience):
                    side = record.get("side")
                    if "figures" in record:
                        results.add_row(name, left.pop(0), **record | {"errors": fatal | record["errors"]})
                        fatal = {}
            except Stopped as stop:
                if left:
                    fatal[side or "all"] = str(stop)
                    results.add_row(name, left[0], {}, fatal)
                if not side:
                    left, fatal = left[1:], {}
            except TimeoutError:
                return


def _to_warm(groups):
    """The rows of each process."""
    rows = [(group, case) for group in groups if group.compiled for case in group.cases]
    rows.sort(key=lambda row: "compile" not in row[0].compiled)  # the slowest start first
    rows, count = pick(rows, rows[-1:]), device.room()
    return [rows[first::count] for first in range(min(count, len(rows)))]
