"""Where dense cuDNN convolution beats the sparse voxel branch. The thresholds are in pv_models.layers.pvconv."""

from functools import cache, partial

import torch

from pv_models import optimize
from pv_models.layers import Geometry, PVConv

from ..harness import Figure, pick
from ..plain import unsettle
from . import device
from .operators import scene
from .race import KERNELS, REFERENCES, Race, agrees, inside, side


def replayed(run):
    """`run` as a CUDA graph, which the first call captures."""

    @cache
    def capture():
        run()  # compiles and loads what capture may not
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            return graph, run()

    def replay():
        graph, out = capture()
        graph.replay()
        return out

    return replay


class Branch(Race):
    """The voxel branch of one PVConv on lidar blocks of 4,096 points, in a graph, geometry included."""

    cases = {
        f"R = {resolution}, {channels} channels, batch {clouds}, {precision}": (resolution, channels, clouds, precision)
        for channels, clouds, precision in pick(
            [(64, 8, "float32"), (64, 1, "float32"), (16, 8, "float32"), (64, 8, "bfloat16")], [(8, 2, "float32")]
        )
        for resolution in pick([4, 8, 16, 32, 64], [4])
    }
    figures = {
        "kernels_sparse": Figure("Kernels, sparse, μs", "us"),
        "kernels_dense": Figure("Kernels, dense, μs", "us"),
        "kernels": Figure("Kernels, sparse against dense", "speed-up"),
        "references_sparse": Figure("References, sparse, μs", "us"),
        "references_dense": Figure("References, dense, μs", "us"),
        "references": Figure("References, sparse against dense", "speed-up"),
    }
    ratios = {name: (f"{name}_sparse", f"{name}_dense") for name in ("kernels", "references")}
    seconds = 0.25

    @staticmethod
    def sides(resolution, channels, clouds, precision):
        s = scene(clouds, 4096)
        feat, exact = s.randn(len(s.pos), channels), unsettle(PVConv(channels, channels, resolution)).to(device.DEVICE)

        def branch(layer, clouds=s.clouds):
            return layer.voxel_branch(feat, Geometry(s.pos, s.batch, clouds=clouds))

        check, sides = agrees(inside(partial(branch, optimize(exact), None), REFERENCES)(), precision), {}
        for backends, context in ("references", REFERENCES), ("kernels", KERNELS):
            for form in "dense", "sparse":
                layer = optimize(exact, precision)
                layer._is_dense = lambda *_, form=form: form == "dense"
                sides[f"{backends}_{form}"] = side(replayed(inside(partial(branch, layer), context)), check)
        return sides
