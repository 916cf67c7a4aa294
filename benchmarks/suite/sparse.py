"""Sparse convolution with its map, against spconv on the CPU. One thread each: on more, spconv is wrong."""

import numpy as np
import torch
import torch.nn.functional as F

import pv_ops

from ..harness import Figure, Group, Target, alternate, check_close, pick
from ..inputs import data_folder, real_scan, voxel_coords

POINTS, VOXEL_M = pick(100_000, 3000), 0.5


def in_order(feat, coords):
    return feat[np.lexsort(coords.numpy().T)]


class Sparse(Group):
    cases = {
        f"{kind}, {channels} channels{', after ReLU' * relu}": (kind, channels, relu)
        for kind in ("submanifold", "strided")
        for channels, relu in pick([(16, 0), (32, 0), (64, 0), (128, 0), (64, 1), (128, 1)], [(16, 0)])
    }
    figures = {
        "pv3d": Figure("pv3d, ms"),
        "spconv": Figure("spconv, ms"),
        "rate": Figure("spconv, GFLOP/s", "rate"),
        "of_peer": Figure("Against spconv", "speed-up"),
    }

    @staticmethod
    def measure(kind, channels, relu):
        import spconv.pytorch as spconv

        torch.set_num_threads(1)
        coords = voxel_coords(real_scan(data_folder(), POINTS), VOXEL_M)
        feat, indices = torch.randn(len(coords), channels), F.pad(coords, (1, 0))
        feat = feat.relu() if relu else feat
        extent = (coords.amax(0) // 2 * 2 + 2).tolist()  # even, or a stride of 2 would drop the last voxels
        if kind == "submanifold":
            layer = spconv.SubMConv3d(channels, channels, 3, bias=False).eval()
        else:
            layer = spconv.SparseConv3d(channels, channels, 2, 2, bias=False).eval()
        weight = layer.weight.detach().flatten(1, 3).permute(1, 2, 0).contiguous()

        def build():
            if kind == "submanifold":
                return coords, pv_ops.submanifold_map(coords, 3)
            coarse = pv_ops.strided_map(coords, 2, 2)
            return coarse.coords, coarse.table

        def ours():
            outputs, table = build()
            return pv_ops.table_conv(feat, weight, table), outputs

        def theirs():
            out = layer(spconv.SparseConvTensor(feat, indices, extent, 1))
            return out.features, out.indices[:, 1:]

        def check(answers):
            check_close("pv3d", in_order(*answers["pv3d"]), in_order(*answers["spconv"]))

        with torch.no_grad():
            times = alternate({"pv3d": ours, "spconv": theirs}, check, seconds=1)
        gflop = 2e-9 * int((build()[1] >= 0).sum()) * channels**2
        return times | {"rate": times["spconv"] / gflop, "of_peer": times["pv3d"] / times["spconv"]}

    @staticmethod
    def targets(kind, channels, relu):
        return {"of_peer": Target("Sparse convolution against spconv", 1 / 2)}
