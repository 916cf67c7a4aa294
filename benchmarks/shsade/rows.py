"""Measure the network of each row of a published table."""

from math import nan

import torch

from pv_models import create_model, optimize
from pv_models.profiling import calibrating
from pv_models.profiling.products import ProductMeter
from pv_models.profiling.published import published_counts

from ..paper.cost import latency_ms, shrunk
from ..paper.published import beside, figures_beside, variants

FIGURES = figures_beside(__file__)
CONVENTION = "kpconv", "pids"  # the families whose published counts see only Linear and BN layers


def table(name, device, inputs):
    """inputs(a family) gives the arguments of the calls to measure, by the prefix of their columns."""
    measured = {row: costs(variant, device, inputs) for row, variant in variants(name, FIGURES).items()}
    rows = beside(name, {row["row"]: {} for row in FIGURES[name]} | measured, FIGURES)
    return rows.astype({column: "Int64" for column in rows if column.endswith(("parameters", "points"))})


def costs(variant, device, inputs):
    family = variant.name.partition(".")[0]
    torch.manual_seed(0)
    model, calls = create_model(variant.name, **shrunk(dict(variant.settings))).eval(), inputs(family)
    with calibrating(model):
        model(*next(iter(calls.values())))
    row = {"parameters": sum(parameter.numel() for parameter in model.parameters())}
    for prefix, args in calls.items():
        linear, folded, products = published_counts(model, *args) if family in CONVENTION else [nan] * 3
        row |= {
            "linear_parameters": linear,
            "folded_parameters": folded,
            f"{prefix}points": len(args[0]),
            f"{prefix}macs_g": multiply_adds(model, args) / 1e9,
            f"{prefix}linear_macs_g": products / 1e9,
            f"{prefix}latency_ms": latency_ms(device, "pv3d", model, args),
        }
    return row


def multiply_adds(model, args):
    """Those of `profile`, without its other measurements."""
    fast = optimize(model)
    with torch.inference_mode():
        return ProductMeter(fast).run(lambda: fast(*args)).multiply_adds.total()
