"""Single operators, against their references and against what PyTorch's libraries offer."""

from functools import cache, partial
from importlib.util import find_spec

import torch
import torch.nn.functional as F

import pv_ops

from .. import cases
from ..harness import Figure, Target, check_close, pick
from ..inputs import data_folder, real_scan, voxel_coords
from . import device
from .device import DEVICE
from .race import KERNELS, REFERENCES, Race, agrees, inside, side

DTYPES = {"float32": torch.float32, "TF32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def scene(clouds, points):
    return cases.Scene(DEVICE, *pick((clouds, points), (min(clouds, 2), 128)))


def both(run, check):
    """`run(backend)` on the reference and on the kernels, which are asked for by name and so cannot give way."""
    runs = {
        "reference": inside(partial(run, "reference"), REFERENCES, torch.inference_mode),
        "cuda": inside(partial(run, "cuda"), KERNELS, torch.inference_mode),
    }
    want = runs["reference"]()
    return {name: side(run, lambda got: check(got, want)) for name, run in runs.items()}


def voxels(s, backend):
    grid = pv_ops.voxel_grid(s.unit, cases.RESOLUTION, s.batch, check=False, backend=backend)
    return pv_ops.devoxelize(pv_ops.voxelize(s.feat, grid, backend=backend), grid, backend=backend)


def nearest(s, backend):
    return pv_ops.knn(s.pos, s.pos, 16, batch=s.batch, backend=backend)


def furthest(s, backend):
    return pv_ops.furthest_point_sample(s.pos, min(s.points // 2, 1024), batch=s.batch, backend=backend)


WORK = {"voxelize + devoxelize": voxels, "16 nearest": nearest, "1,024 furthest": furthest}


class Points(Race):
    """Voxels have 64 channels at R = 32, and placing the points is included. Every point is a query."""

    cases = {
        f"{work}, {clouds} x {points:,}": (work, clouds, points)
        for work in WORK
        for clouds, points in pick([(8, 4096), (8, 2048), (4, 8192), (1, 4096)], [(8, 4096)])
    }
    figures = {
        "cuda": Figure("Kernels, μs", "us"),
        "reference": Figure("Reference, μs", "us"),
        "of_reference": Figure("Against the reference", "speed-up"),
    }
    ratios = {"of_reference": ("cuda", "reference")}

    @staticmethod
    def sides(work, clouds, points):
        return both(partial(WORK[work], scene(clouds, points)), partial(check_close, "the answer"))

    @staticmethod
    def targets(work, clouds, points):
        return {"of_reference": Target(f"{work.capitalize()} against the reference", 1 / 5)}


class Operators(Race):
    """Every public operator, on 8 lidar blocks of 4,096 points, with TF32 off."""

    cases = {case: (case,) for case in cases.CASES}
    figures, ratios = Points.figures, Points.ratios

    @staticmethod
    def sides(case):
        args, kwargs = cases.CASES[case](scene(cases.CLOUDS, cases.POINTS))
        run, named = partial(cases.operator(case), *args, **kwargs), "reference" in cases.backends(case)
        return both(
            lambda backend: run(backend=backend) if named else run(),
            lambda got, want: cases.check(case, {"the answer": got, "reference": want}),
        )


@cache
def scan_voxels():
    return voxel_coords(real_scan(data_folder(), pick(1_400_000, 2000)), 0.5)


def gather_matmul_scatter(feat, weight, pairs):
    """A tap at a time, on just the pairs that exist. The centre pairs each voxel with itself."""
    out = feat @ weight[len(weight) // 2]
    for tap, inputs, outputs in pairs:
        out.index_add_(0, outputs, feat.index_select(0, inputs) @ weight[tap])
    return out


def spconv_run(coords, feat, weight):
    """Its own layer, which keeps its map from the first call. None unless it is installed for this device."""
    if not find_spec("spconv") or feat.dtype == torch.bfloat16:
        return None
    import spconv.pytorch as spconv
    from spconv.cppconstants import CPU_ONLY_BUILD

    if feat.is_cuda == CPU_ONLY_BUILD:
        return None
    layer = spconv.SubMConv3d(*weight.shape[1:], 3, bias=False, indice_key="map").to(weight).eval()
    layer.weight.data = weight.permute(2, 0, 1).reshape(layer.weight.shape).contiguous()
    voxels = spconv.SparseConvTensor(feat, F.pad(coords, (1, 0)), (coords.amax(0) + 1).tolist(), 1)
    mapped = cache(partial(layer, voxels))
    return lambda: layer(mapped().replace_feature(feat)).features


def products(runs, want, precision):
    device.allow_tf32(precision == "TF32")
    return {name: side(inside(run, torch.no_grad), agrees(want, precision)) for name, run in runs.items() if run}


class Convolution(Race):
    """Submanifold 3 x 3 x 3 on aerial lidar in voxels of 0.5 m. Each side has built its table or pairs beforehand."""

    cases = {
        f"{count:,} voxels, {channels} channels, {precision}": (count, channels, precision)
        for count, channels, precision in pick(
            [(count, 64, precision) for precision in ("float32", "bfloat16") for count in (20_000, 100_000, 500_000)]
            + [(100_000, 64, "TF32"), (100_000, 64, "float16")]
            + [(100_000, channels, precision) for precision in ("float32", "bfloat16") for channels in (32, 128)],
            [(100, 16, "float32"), (100, 16, "bfloat16")],
        )
    }
    figures = {
        "cuda": Figure("Kernel, μs", "us"),
        "plain": Figure("Gather, matmul, scatter, μs", "us"),
        "reference": Figure("Reference, μs", "us"),
        "spconv": Figure("spconv, μs", "us"),
        "of_plain": Figure("Against gather, matmul, scatter", "speed-up"),
        "of_spconv": Figure("Against spconv", "speed-up"),
    }
    ratios = {"of_plain": ("cuda", "plain"), "of_spconv": ("cuda", "spconv")}
    compiled = ("cuda",)

    @staticmethod
    def sides(count, channels, precision):
        coords = scan_voxels()[:count].to(DEVICE)
        assert len(coords) == count, f"the scan has only {len(coords):,} voxels"
        table = pv_ops.submanifold_map(coords, 3, backend="reference")
        feat = torch.randn(count, channels).to(DEVICE, DTYPES[precision])
        weight = torch.randn(27, channels, channels).to(feat) / channels
        peer = spconv_run(coords, feat, weight) if precision != "TF32" else None
        present = [(tap, (table[:, tap] >= 0).nonzero()[:, 0]) for tap in range(27) if tap != 13]
        pairs = [(tap, table[rows, tap], rows.int()) for tap, rows in present]
        ours = partial(pv_ops.table_conv, feat, weight, table, check=False)
        runs = {
            "plain": partial(gather_matmul_scatter, feat, weight, pairs),
            "reference": partial(ours, backend="reference"),
            "spconv": peer,
            "cuda": partial(ours, backend="cuda"),
        }
        return products(runs, gather_matmul_scatter(feat.float(), weight.float(), pairs), precision)

    @staticmethod
    def targets(count, channels, precision):
        return {"of_plain": Target(f"Table convolution against gather, matmul, scatter, {precision}", 1 / 3)}


class Linear(Race):
    """PVCNN's point layers with bias and ReLU, on 32,768 rows."""

    cases = {
        f"{before:,} to {after:,}, {precision}": (before, after, precision)
        for precision in pick(["float32", "TF32", "bfloat16"], ["float32"])
        for before, after in pick([(32, 256), (128, 1024), (1344, 512)], [(32, 16)])
    }
    figures = {
        "cuda": Figure("Kernel, μs", "us"),
        "cublas": Figure("cuBLAS, μs", "us"),
        "of_cublas": Figure("Against cuBLAS", "speed-up"),
    }
    ratios = {"of_cublas": ("cuda", "cublas")}
    compiled = ("cuda",)

    @staticmethod
    def sides(before, after, precision):
        shapes = (pick(32_768, 40), before), (before, after), (after,)
        feat, weight, bias = (torch.randn(shape, device=DEVICE).to(DTYPES[precision]) for shape in shapes)
        runs = {
            "cublas": partial(torch._addmm_activation, bias, feat, weight),  # the ReLU is cuBLASLt's epilogue
            "cuda": partial(pv_ops.linear, feat, weight, bias, slope=0.0, backend="cuda"),
        }
        return products(runs, torch.addmm(bias.float(), feat.float(), weight.float()).relu(), precision)
