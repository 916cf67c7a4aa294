import numpy as np
import torch

import pv_ops
from pv_models.authors import convert
from pv_models.layers import Ball, PVConv, SetAbstraction
from pv_models.profiling import calibrating

from ..harness import pick
from ..inputs import data_folder, real_cars
from ..plain import PlainPVConv, channels_first
from ..plain.pointnet import Abstraction
from .charts import bars
from .cost import WARM_UP, latency_ms, memory_mb
from .published import beside

CLOUDS, POINTS, RESOLUTION = pick((16, 2048, 32), (2, 256, 8))
CHANNELS, NEIGHBOURS, RADIUS = 64, 125, 0.5


def arguments(clouds, points):
    """Those of each side."""
    pos, batch = real_cars(data_folder(), clouds, points), torch.arange(clouds * points) // points
    feat = torch.rand(len(pos), CHANNELS, generator=torch.Generator().manual_seed(0))
    return {"pv3d": (pos, feat, batch), "plain": (channels_first(feat, clouds), channels_first(pos, clouds))}


def layers(centres, args):
    """Each side's set abstraction, or without centres its PVConv, with the same weights and the statistics of args."""
    torch.manual_seed(0)
    if centres is None:
        ours, plain = (layer(CHANNELS, CHANNELS, RESOLUTION) for layer in (PVConv, PlainPVConv))
    else:
        ball = RADIUS, NEIGHBOURS, (CHANNELS,)
        ours, plain = SetAbstraction(CHANNELS, centres, [Ball(*ball)]), Abstraction(CHANNELS, centres, [ball], 1)
    with calibrating(plain):
        plain(*args)
    ours.load_state_dict(convert(plain.state_dict(), ours))
    return {"pv3d": ours.eval(), "plain": plain.eval()}


def matching(latency, fewest, most):
    """The centres that take this long, between the latencies with one and with all. Time is linear in centres."""
    return POINTS if most <= latency else round(np.interp(latency, [fewest, most], [1, POINTS]))


def compare(device, side, small, args):
    def cost(centres, memory=True):
        layer = layers(centres, [tensor[:1] for tensor in args["plain"]])[side]
        row = {"centres": centres, "latency_ms": latency_ms(device, side, layer, args[side])}
        return row | {"memory_mb": memory and memory_mb(device, side, layer, small[side], args[side])}

    conv, whole = cost(None), cost(POINTS)
    centres = matching(conv["latency_ms"], cost(1, memory=False)["latency_ms"], whole["latency_ms"])
    matched = whole if centres == POINTS else cost(centres)
    return {"PVConv": conv, "Set abstraction": whole, "Set abstraction, matched": matched}


def measure(study):
    small, args = arguments(*WARM_UP), arguments(CLOUDS, POINTS)
    ours, plain = (compare(study.device, side, small, args) for side in ("pv3d", "plain"))
    rows = {row: ours[row] | {f"plain_{key}": value for key, value in plain[row].items()} for row in ours}
    pos, _, batch = args["pv3d"]
    found = pv_ops.ball_query(pos, pos, RADIUS, NEIGHBOURS, batch=batch, query_batch=batch)
    filled = (1 + (found != found[:, :1]).sum(1)).double().mean() / NEIGHBOURS
    return beside("abstraction", rows), (
        f"{CLOUDS} cars of {POINTS:,} points, {CHANNELS} channels in and out. PVConv has a resolution of {RESOLUTION}. "
        f"A radius of {RADIUS} fills {100 * filled:.1f} % of the {NEIGHBOURS} neighbours."
    )


def draw(table):
    rows = [[f"{side}centres", f"{side}latency_ms", f"{side}memory_mb"] for side in ("", "plain_")]
    paper = ["paper_centres", "paper_latency_ms", "paper_memory_gb"]
    return bars("PVConv against set abstraction (Section 4.4)", table, *rows, paper)
