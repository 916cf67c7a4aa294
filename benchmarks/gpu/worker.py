"""Measure some rows, or only fill the disk caches for them, as a `Child`."""

import gc
import json
import sys
import traceback
from pkgutil import resolve_name
from time import monotonic

import torch

from . import device
from .child import Child, report


def start(rows, *, ahead=False, without=()):
    """`rows` are pairs of a group and a case. The first goes `without` these sides."""
    named = [(f"{group.__module__}:{group.__name__}", case) for group, case in rows]
    threads = 1 if ahead else min(device.room(), 8)
    compilers = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}  # a pool takes seconds to start, beside whatever is timed
    return Child(__name__, json.dumps([named, ahead, list(without)]), OMP_NUM_THREADS=str(threads), **compilers)


def main(rows, ahead, without):
    device.alone = not ahead
    with device.in_use():
        for name, case in rows:
            group, begun, figures, errors = resolve_name(name), monotonic(), {}, {}
            torch.manual_seed(0)
            device.allow_tf32(False)
            try:
                if ahead:
                    group.warm(*group.cases[case])
                else:
                    figures, errors = group.measure(*group.cases[case], without=without, trying=_trying)
            except Exception:
                if not device.usable():
                    raise
                errors = {"all": traceback.format_exc()}
            report(figures=figures, errors=errors, seconds=monotonic() - begun)
            without = ()
            gc.collect()  # now, so that no graph is destroyed while the next row's are in use
            torch.cuda.empty_cache()


def _trying(side):
    report(side=side)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
