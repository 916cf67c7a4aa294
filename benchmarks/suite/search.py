"""Nearest neighbours and furthest points in whole scans, against the fastest libraries."""

from functools import partial

import numpy as np

import pv_ops

from ..harness import Figure, Group, Target, alternate, check_close, pick
from ..inputs import data_folder, real_scan

NEAREST, SAMPLES = 16, pick(8192, 256)


def kdtree_query(xyz, query, k):
    from pykdtree.kdtree import KDTree

    return KDTree(xyz).query(query, k)


class Nearest(Group):
    cases = {f"{NEAREST} nearest of each of {n:,}": (n,) for n in pick([50_000, 250_000, 1_000_000], [5000])}
    figures = {
        "pv3d": Figure("pv3d, ms"),
        "pykdtree": Figure("pykdtree, ms"),
        "of_peer": Figure("Against pykdtree", "speed-up"),
    }

    @staticmethod
    def measure(points):
        pos = real_scan(data_folder(), points)
        xyz = pos.numpy()

        def check(answers):  # by distance, as neighbours may tie
            (index, distance), (want, _) = answers["pv3d"], answers["pykdtree"]
            check_close("pv3d", distance, want, 1e-5)
            check_close("pv3d's last neighbour", (pos[index[:, -1]] - pos).norm(dim=1), want[:, -1], 1e-5)

        runs = {
            "pv3d": partial(pv_ops.knn, pos, pos, NEAREST),
            "pykdtree": partial(kdtree_query, xyz, xyz, NEAREST),
        }
        times = alternate(runs, check)
        return times | {"of_peer": times["pv3d"] / times["pykdtree"]}

    @staticmethod
    def targets(points):
        return {"of_peer": Target("Nearest neighbours against pykdtree", 1 / 2)}


class Furthest(Group):
    cases = {f"{SAMPLES:,} of {n:,}": (n,) for n in pick([50_000, 150_000, 500_000], [5000])}
    figures = {
        "pv3d": Figure("pv3d, ms"),
        "fpsample": Figure("fpsample's fastest, ms"),
        "of_peer": Figure("Against fpsample", "speed-up"),
    }

    @staticmethod
    def measure(points):
        import fpsample

        pos = real_scan(data_folder(), points)
        xyz = pos.numpy()

        def check(answers):
            # fpsample starts at another point. From any start, samples lie further apart than any point from them.
            reach = {}
            for side, index in answers.items():
                samples = xyz[np.asarray(index)]
                reach[side] = kdtree_query(samples, xyz, 1)[0].max()
                spacing = kdtree_query(samples, samples, 2)[0][:, 1].min()
                assert len(samples) == SAMPLES, f"{side} gives {len(samples)} samples"
                assert spacing >= reach[side] * (1 - 1e-4), f"{side} does not give the furthest points"
                check_close(f"the reach of {side}", reach[side], reach["pv3d"], 0.1)

        # Its exact methods but for brute force, which is many times slower. The "npdu" ones are approximate.
        methods = {f"kd-line {h}": partial(fpsample.bucket_fps_kdline_sampling, h=h) for h in range(5, 11)}
        methods["kd-tree"] = fpsample.bucket_fps_kdtree_sampling
        runs = {name: partial(method, xyz, SAMPLES, start_idx=0) for name, method in methods.items()}
        times = alternate({"pv3d": partial(pv_ops.furthest_point_sample, pos, SAMPLES)} | runs, check)
        best = min(times[name] for name in methods)
        return {"pv3d": times["pv3d"], "fpsample": best, "of_peer": times["pv3d"] / best}

    @staticmethod
    def targets(points):
        return {"of_peer": Target("Furthest points against fpsample", 1 / 2)}
