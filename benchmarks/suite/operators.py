"""Latency, memory and breakdown of every public operator, beside its reference and the optional backends."""

from contextlib import suppress
from functools import partial

import torch
from torch import nn

from pv_models.profiling import profile
from pv_models.profiling.memory import idle_bytes, peak_bytes

from .. import cases
from ..harness import Figure, Group, alternate, fresh, once, pick
from .memory import ALLOCATOR
from .models import BREAKDOWN, breakdown


class Call(nn.Module):
    def forward(self, run):
        return run()


def peaks():
    """Bytes above idle in a warm call, by case and backend."""
    scene, found = cases.Scene(), {}
    for case in cases.CASES:
        with suppress(Exception), torch.inference_mode():  # only its own row should fail
            for backend, run in cases.runs(case, scene).items():
                run()
                idle = idle_bytes()
                run()
                found[case, backend] = max(peak_bytes() - idle, 0)
    return found


def fresh_peaks():
    return fresh(peaks, **ALLOCATOR)


class Operators(Group):
    cases = {case: (case,) for case in cases.CASES}
    figures = {
        "auto": Figure("pv3d, ms"),
        "reference": Figure("Reference, ms"),
        **{backend: Figure(f"{backend}, ms") for backend in ("scatter", "spconv")},
        "of_reference": Figure("Against the reference", "speed-up"),
        "auto_memory": Figure("pv3d, MB", "MB"),
        "reference_memory": Figure("Reference, MB", "MB"),
        **BREAKDOWN,
    }

    @staticmethod
    def measure(case):
        runs = cases.runs(case, cases.Scene())
        with torch.inference_mode():
            row = alternate(runs, partial(cases.check, case), seconds=0.5)
        row |= {f"{backend}_memory": once(fresh_peaks)[case, backend] for backend in runs}
        if "reference" in runs:
            row["of_reference"] = row["auto"] / row["reference"]
        return row | breakdown(profile(Call(), runs["auto"], repeats=pick(9, 1)))
