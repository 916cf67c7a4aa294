"""Sparse voxel layers and networks against dense grids that are masked to the occupied sites, and against spconv."""

import os
from dataclasses import replace
from importlib import import_module
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import pv_ops
from benchmarks.harness import check_close
from benchmarks.inputs import real_sweeps
from pv_models import create_model, optimize
from pv_models.layers import Geometry, SparseConv, SparseDown, SparseResidual, SparseUp, voxel_level
from pv_models.profiling import calibrating

SIDE = 16  # of the dense grids, in the finest voxels. The origin is in the middle
SMALL = {"voxel": 0.25, "stem": (4, 5), "down": ((5, 1), (6, 2), (8, 1)), "up": ((7, 1), (6, 1), (5, 2))}


class Grids:
    """Points on dense grids (B, C, X, Y, Z), in plain PyTorch."""

    def __init__(self, pos, batch, voxel):
        self.points, self.batch = pos / voxel + SIDE // 2, batch

    def counts(self, stride):
        return self.sums(torch.ones_like(self.points[:, :1]), stride)

    def sites(self, stride):
        return self.batch, *(self.points.round().long() // stride).T

    def sums(self, feat, stride):
        grid = feat.new_zeros(int(self.batch[-1]) + 1, *[SIDE // stride] * 3, feat.shape[1])
        return grid.index_put(self.sites(stride), feat, accumulate=True).movedim(4, 1)

    def voxelize(self, feat, stride):
        return self.sums(feat, stride) / self.counts(stride).clamp_min(1)

    def devoxelize(self, grid):
        """Zeros fill the empty voxels, so sampling the mask gives the sum of the weights that count."""
        side = grid.shape[-1]
        where = (self.points.flip(1) * (side / SIDE) * 2 / (side - 1) - 1).expand(len(grid), 1, 1, -1, 3)
        read = F.grid_sample(torch.cat([grid, self.mask(grid)[:, None].to(grid)], 1), where, align_corners=True)
        read = read[self.batch, :, 0, 0, torch.arange(len(self.batch))]
        return read[:, :-1] / (read[:, -1:] + 1e-8)

    def mask(self, grid):
        return self.counts(SIDE // grid.shape[-1])[:, 0] > 0

    def rows(self, grid):
        return grid.movedim(1, 4)[self.mask(grid)]

    def conv(self, layer, grid, kind="same"):
        """Convolution and batch norm, both kept at the occupied sites only."""
        size = {"same": 3, "down": 2, "up": 2, "point": 1}[kind]
        kernel = layer.weight.view(size, size, size, *layer.weight.shape[-2:]).permute(4, 3, 0, 1, 2)
        if kind == "up":
            grid = F.conv_transpose3d(grid, kernel.transpose(0, 1), stride=2)
        else:
            grid = F.conv3d(grid, kernel, stride=2 if kind == "down" else 1, padding=int(kind == "same"))
        rows = normalized(layer, self.rows(grid))
        return torch.zeros_like(grid).movedim(1, 4).index_put((self.mask(grid),), rows).movedim(4, 1)

    def blocks(self, stage, grid):
        for block in stage.blocks:
            out = self.conv(block.second, self.conv(block.first, grid).relu())
            grid = (out + (grid if out.shape == grid.shape else self.conv(block.shortcut, grid, "point"))).relu()
        return grid

    def stem(self, model, inputs):
        grid = self.voxelize(inputs, 1)
        for conv in model.stem:
            grid = self.conv(conv, grid).relu()
        return grid

    def down(self, stage, grid):
        return self.blocks(stage, self.conv(stage.conv, grid, "down").relu())

    def up(self, stage, grid, skip):
        return self.blocks(stage, torch.cat([self.conv(stage.conv, grid, "up").relu(), skip], 1))


def normalized(layer, rows):
    norm = layer.norm
    mean, var = (rows.mean(0), rows.var(0, correction=0)) if norm.training else (norm.running_mean, norm.running_var)
    return (rows - mean) / (var + 1e-5).sqrt() * norm.weight + norm.bias


def dense_minkunet(model, grids, inputs):
    x0 = grids.stem(model, inputs)
    x1 = grids.down(model.down[0], x0)
    x2 = grids.down(model.down[1], x1)
    y = grids.down(model.down[2], x2)
    for stage, skip in zip(model.up, [x2, x1, x0], strict=True):
        y = grids.up(stage, y, skip)
    return y.movedim(1, 4)[grids.sites(1)]


def dense_spvcnn(model, grids, inputs):
    def transform(layer, feat):
        return normalized(layer, feat @ layer.weight + layer.bias).relu()

    x0 = grids.stem(model, inputs)
    z0 = grids.devoxelize(x0) + (transform(model.point_stem, inputs) if model.config.point_stem else 0)
    x1 = grids.down(model.down[0], grids.voxelize(z0, 1))
    x2 = grids.down(model.down[1], x1)
    z1 = grids.devoxelize(grids.down(model.down[2], x2)) + transform(model.point[0], z0)
    z2 = grids.devoxelize(grids.up(model.up[0], grids.voxelize(z1, 8), x2)) + transform(model.point[1], z1)
    y = grids.up(model.up[2], grids.up(model.up[1], grids.voxelize(z2, 4), x1), x0)
    return grids.devoxelize(y) + transform(model.point[2], z2)


def cloud(sizes, dtype=torch.float64):
    """Points on both sides of the origin, from crowded in the middle to lone near the border."""
    batch = torch.repeat_interleave(torch.tensor(sizes))
    return (0.7 * torch.randn(len(batch), 3, dtype=dtype)).clamp(-2.1, 1.85), batch


def unsettled(module):
    for name, tensor in module.state_dict().items():
        if ".norm." in f".{name}" and tensor.is_floating_point():
            tensor += 0.3 * torch.rand_like(tensor)
    return module


def check_with_gradients(got, want, leaves, tolerance):
    up = torch.randn_like(want)
    check_close("output", got, want, tolerance)
    got, want = (torch.cat([g.flatten() for g in torch.autograd.grad(out, leaves, up)]) for out in (got, want))
    check_close("gradient", got, want, tolerance)


SIZES = st.lists(st.sampled_from([0, 1, 40]), max_size=2).map(lambda sizes: [*sizes, 200])


@pytest.mark.parametrize("kind", ["same", "down", "up"])
@given(SIZES, st.sampled_from([1, 4, 16, 70]), st.sampled_from([1, 16, 20, 48]), st.booleans())
def test_sparse_convolution_equals_dense_at_occupied_sites(kind, sizes, cin, cout, training):
    pos, batch = cloud(sizes, torch.float32)
    grids, level = Grids(pos, batch, 0.25), voxel_level(Geometry(pos, batch), 0.25).coarser
    layer = unsettled(SparseConv(cin, cout, 3 if kind == "same" else 2)).train(training)
    feat = torch.randn(len(pos), cin, requires_grad=True)
    source, stride = (level.coarser, 4) if kind == "up" else (level, 2)
    want = grids.rows(grids.conv(layer, grids.voxelize(feat, stride), kind)).relu()
    check_with_gradients(layer(source.voxelize(feat), getattr(level, kind)), want, [feat, *layer.parameters()], 1e-4)


def test_absent_voxels_get_no_weight():
    pos = torch.tensor([[0.25, 0, 0], [1, 0, 0], [1.25, 0.4, 0], [0, 0.75, 0], [-3.3, 0.1, 0.2]])
    level = voxel_level(Geometry(pos), 1)
    assert level.coords.tolist() == [[-3, 0, 0], [0, 0, 0], [0, 1, 0], [1, 0, 0]]
    assert level.devoxelize(torch.tensor([[7.0], [0], [8], [4]]))[:, 0].tolist() == pytest.approx([1, 4, 4, 6, 7])


@given(SIZES, st.integers(0, 3))
def test_devoxelization_equals_a_search_of_all_voxels(sizes, steps):
    pos, batch = cloud(sizes)
    pos[::3] = (8 * pos[::3]).floor() / 8  # on voxels, and on the borders between them
    level = voxel_level(Geometry(pos, batch), 0.25)
    for _ in range(steps):
        level = level.coarser
    feat = torch.randn(len(level.coords), 3, dtype=torch.float64, requires_grad=True)
    apart = (pos[:, None] / (0.25 * 2**steps) - level.coords).abs()
    weights = (1 - apart).relu().prod(2) * (batch[:, None] == level.batch)
    check_with_gradients(level.devoxelize(feat), weights / (weights.sum(1, True) + 1e-8) @ feat, [feat], 1e-12)


NETWORKS = [
    ("minkunet", dense_minkunet, {}),
    ("minkunet", dense_minkunet, {"categories": 3}),
    ("spvcnn", dense_spvcnn, {"dropout": 0.0}),
    ("spvcnn", dense_spvcnn, {"dropout": 0.0, "point_stem": True, "categories": 3}),
]


@pytest.mark.parametrize(("family", "dense", "changes"), NETWORKS)
def test_network_equals_dense(family, dense, changes):
    model = unsettled(create_model(f"{family}.semantickitti", **SMALL, **changes)).double()
    pos, batch = cloud([400, 0, 150])
    feat = torch.rand(len(pos), 1, dtype=torch.float64, requires_grad=True)
    category = torch.tensor([2, 1, 0]) if model.config.categories else None
    for training in True, False:
        out = dense(model.train(training), Grids(pos, batch, 0.25), torch.cat([pos, feat], 1))
        out = out if category is None else torch.cat([out, F.one_hot(category[batch])], 1)
        want = out @ model.logits.weight + model.logits.bias
        check_with_gradients(model(pos, feat, batch, category), want, [feat, *model.parameters()], 1e-9)
    check_close(family, optimize(model.float())(pos.float(), feat.float(), batch, category), want.float())


def test_spvcnn_drops_voxels_before_each_half_of_the_way_up():
    model, inputs = create_model("spvcnn.semantickitti", width=0.25), []
    for stage in model.up:
        stage.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    dropped = []
    model.dropout.register_forward_hook(lambda _, args, out: dropped.append(out))
    model(20 * torch.rand(500, 3), torch.rand(500, 1))
    assert [number for number, feat in enumerate(inputs) if any(feat is out for out in dropped)] == [0, 2]


def test_agrees_with_spconv_on_real_scans(real_data):
    (import_module if os.environ.get("PV3D_EXTRAS") == "1" else pytest.importorskip)("spconv.pytorch")
    from benchmarks.spconv_unet import SpconvMinkUNet

    model = create_model("minkunet.semantickitti", width=0.25).eval()
    args = *real_sweeps(real_data, 2, 6000), torch.arange(12_000) // 6000
    with calibrating(model):
        model(*args)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        check_close("pv3d", optimize(model)(*args), SpconvMinkUNet(model)(*args))
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("width", "counts"),
    [(0.5, [5_435_235, 5_449_267]), (0.64, [8_771_298, 8_793_617]), (1, [21_723_315, 21_778_003])],
)
def test_parameters_are_as_published(width, counts):
    with torch.device("meta"):
        models = [create_model(f"{family}.semantickitti", width=width) for family in ("minkunet", "spvcnn")]
    assert [sum(p.numel() for p in model.parameters() if p.requires_grad) for model in models] == counts


def test_multipliers_leave_depths_alone():
    config = create_model("minkunet.semantickitti", **SMALL).config
    wider = replace(config, voxel=0.5, stem=(8, 10), down=((10, 1), (12, 2), (16, 1)), up=((14, 1), (12, 1), (10, 2)))
    assert create_model("minkunet.semantickitti", width=2, resolution=0.5, **SMALL).config == wider


def test_each_table_is_built_once():
    calls, model = [], create_model("spvcnn.semantickitti", **SMALL)
    with pv_ops.profiling.observing(lambda _, run, args, kwargs: calls.append(run.__name__) or run(*args, **kwargs)):
        model(torch.randn(100, 3), torch.rand(100, 1))
    names = "grid_subsample", "submanifold_map", "strided_map", "transposed_map", "_corners"
    assert [calls.count(name) for name in names] == [1, 4, 3, 3, 3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(({"voxel": size}, "voxel size must be positive") for size in (0, -1, torch.inf, torch.nan)),
        ({"stem": ()}, "stem needs"),
        ({"down": ((8, 1),)}, "up as many"),
        ({"down": ((8, 1),) * 17, "up": ((8, 1),) * 17}, "from 1 to 16 stages"),
        ({"down": ((8, 1),), "up": ((8, 1),)}, "at least two stages"),
        *(({"up": ((8, depth),) * 4}, "depth must be from 1 to 16") for depth in (0, 10**9)),
    ],
)
def test_bad_settings_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        create_model("spvcnn.semantickitti", width=0.125, **changes)


def test_features_of_another_level_are_refused():
    level = voxel_level(Geometry(torch.tensor([*product([0.0, 1, 2], repeat=3)])), 1)
    fine, coarse = torch.rand(27, 4), torch.rand(8, 4)
    for layer, args in [
        (SparseResidual(4, 4), (coarse, level)),
        (SparseDown(4, 4), (coarse, level)),
        (SparseUp(4, 4, 4), (fine, fine, level)),
        (SparseUp(4, 4, 4), (coarse, coarse, level)),
        (SparseConv(4, 4), (coarse, level.same)),
        (level.devoxelize, (coarse,)),
        (level.coarser.voxelize, (coarse,)),
    ]:
        with pytest.raises(ValueError, match=r"feat|skip|table|index"):
            layer(*args)
