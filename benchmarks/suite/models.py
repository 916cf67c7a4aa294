"""Latency, memory and breakdown of every registered model, and of plain PVCNN."""

from functools import partial

import torch

from pv_models import list_models
from pv_models.profiling import KINDS, profile
from pv_models.registry import FAMILIES

from ..contenders import PUBLISHED, WIDTHS, describe, inference, sides
from ..harness import Figure, Group, alternate, once, pick
from .memory import peak

# A quick run takes the first preset of each family.
NAMES = pick(list_models(), [f"{name}.{next(iter(family.presets))}" for name, family in FAMILIES.items()])
BREAKDOWN = {kind: Figure(f"{kind.capitalize()}, ms") for kind in KINDS}


def breakdown(table):
    """Seconds by kind, from the result of `profile`."""
    return {kind: float(table[f"{kind}_ms"].sum()) / 1e3 for kind in KINDS}


def measured(name):
    return ("pv3d", "plain") if name in PUBLISHED else ("pv3d",)


def measure_model(name, width):
    contenders = {side: pair for side, pair in sides(name, width).items() if side in measured(name)}
    runs = {side: partial(inference(side, network), *args) for side, (network, args) in contenders.items()}
    with torch.inference_mode():
        times = alternate(runs, seconds=1)
    rows = {}
    for side, run in runs.items():
        table = profile(run.func, *run.args, repeats=pick(1 if times[side] > 0.3 else 5, 1))
        rows[side] = breakdown(table) | {
            "latency": times[side],
            "memory": once(peak, "inference", side, name, width)[0],
            "parameters": sum(parameter.numel() for parameter in contenders[side][0].parameters()),
            "multiply_adds": int(table.multiply_adds.sum()),
        }
    return rows


class Models(Group):
    cases = {f"{describe(name, WIDTHS[0])}, {side}": (name, side) for name in NAMES for side in measured(name)}
    figures = {
        "latency": Figure("Latency, ms"),
        **BREAKDOWN,
        "memory": Figure("Peak, MB", "MB"),
        "parameters": Figure("Parameters", "count"),
        "multiply_adds": Figure("Multiply-adds, M", "millions"),
    }

    @staticmethod
    def measure(name, side):
        return once(measure_model, name, WIDTHS[0])[side]
