"""float32 inference against plain and the engines that run it, geometry included."""

from functools import partial
from statistics import geometric_mean

import torch

from pv_models import optimize

from .. import peers
from ..contenders import PUBLISHED, WIDTHS, arguments, describe, networks, plain_arguments, standard_shape
from ..harness import QUICK, Figure, Group, Target, alternate, check_close, once, pick
from ..plain import flat

PEERS = {"pointcloud": "torch-pointcloud", "compile": "torch.compile", "onnx": "ONNX Runtime"}
ODD = pick((3, 1237), (3, 101))


def shapes(name):
    """The published batch, one cloud of it, and an odd size."""
    return [standard_shape(name), (1, standard_shape(name)[1]), ODD]


def check(answers):
    want = flat(answers.pop("plain"))
    for side, got in answers.items():
        # The peers round positions in their own ways, which can move a point on a border to the next voxel.
        check_close(side, flat(got), want, *((1e-3, 0.9) if side in PEERS else ()))


def measure_network(name, width):
    """Seconds by shape and side. The shapes share the peers, which are slow to build."""
    model, plain = networks(name, width)
    inputs = {shape: arguments(model, name, shape) for shape in shapes(name)}
    onnx = peers.onnx_runtime(plain, plain_arguments(*inputs[standard_shape(name)]))
    fast, pointcloud, times = optimize(model), peers.torch_pointcloud(plain), {}
    for shape, args in inputs.items():
        (pos, feat, batch, *_), stacked = args, plain_arguments(*args)
        runs = {
            "pv3d": partial(fast, *args),
            "plain": partial(plain, *stacked),
            "pointcloud": partial(pointcloud, torch.cat([pos, feat], 1), pos, batch),
            "onnx": partial(onnx, *stacked),
        }
        if not QUICK or (name, shape) == (PUBLISHED[0], standard_shape(name)):  # each takes about 15 s
            runs["compile"] = partial(peers.compiled(plain), *stacked)
        with torch.inference_mode():
            times[shape] = alternate(runs, check)
    return times


def measure(*cases):
    """The figures of one case, or the mean ratios of several."""
    rows = []
    for name, width, shape in cases:
        times = once(measure_network, name, width)[shape]
        best = min(times[peer] for peer in PEERS if peer in times)
        rows.append(times | {"of_plain": times["pv3d"] / times["plain"], "of_peers": times["pv3d"] / best})
    if len(rows) == 1:
        return rows[0]
    return {ratio: geometric_mean(row[ratio] for row in rows) for ratio in ("of_plain", "of_peers")}


CASES = [(name, width, shape) for name in PUBLISHED for width in WIDTHS for shape in shapes(name)]


class Inference(Group):
    cases = {describe(*case): (case,) for case in CASES} | {
        "geometric mean, published batches": tuple(case for case in CASES if case[2] == standard_shape(case[0])),
        "geometric mean, all": tuple(CASES),
    }
    figures = {
        "pv3d": Figure("pv3d, ms"),
        "plain": Figure("Plain, ms"),
        **{peer: Figure(f"{title}, ms") for peer, title in PEERS.items()},
        "of_plain": Figure("Against plain", "speed-up"),
        "of_peers": Figure("Against the best peer", "speed-up"),
    }
    measure = staticmethod(measure)

    @staticmethod
    def targets(*cases):
        which, plain, peer = ("each case", 3.5, 2) if len(cases) == 1 else ("mean", 5, 3)
        return {
            "of_plain": Target(f"Inference against plain, {which}", 1 / plain),
            "of_peers": Target(f"Inference against the best peer, {which}", 1 / peer),
        }
