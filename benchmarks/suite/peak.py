"""This processor's float32 matrix-product peak, and the share of it that whole networks reach."""

from functools import partial

import torch

from pv_models import optimize
from pv_models.profiling import profile

from ..contenders import PUBLISHED, WIDTHS, describe, sides
from ..fma import multiply_add
from ..harness import Figure, Group, alternate, once, pick

ROWS, CHANNELS = pick((8192, 768), (256, 64))
ROUTES = "FMA loop", "torch.mm", "oneDNN, prepacked"


def routes():
    """Seconds per GFLOP of each route, at its best."""
    feat, weight, out = torch.randn(ROWS, CHANNELS), torch.randn(CHANNELS, CHANNELS), torch.empty(ROWS, CHANNELS)
    count = ROWS * CHANNELS**2
    runs = [partial(multiply_add, count), partial(torch.mm, feat, weight, out=out)]
    if torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, ROWS)
        runs.append(partial(torch.ops.mkldnn._linear_pointwise, feat, packed, None, "none", [], ""))
    times = alternate(dict(zip(ROUTES, runs, strict=False)), summary=min)
    return {route: seconds / (2e-9 * count) for route, seconds in times.items()}


class Peak(Group):
    cases = {route: (route,) for route in ROUTES} | {
        describe(name, width): (name, width) for name in PUBLISHED for width in WIDTHS
    }
    figures = {"rate": Figure("GFLOP/s", "rate"), "of_peak": Figure("Share of the peak", "reached")}

    @staticmethod
    def measure(name, width=None):
        if width is None:
            rate = once(routes).get(name, torch.nan)
        else:
            model, args = sides(name, width)["pv3d"]
            table = profile(optimize(model), *args, repeats=pick(5, 1))
            rate = 1e-3 * table.attrs["latency_ms"] / (2e-9 * int(table.multiply_adds.sum()))
        return {"rate": rate, "of_peak": rate / min(once(routes).values())}
