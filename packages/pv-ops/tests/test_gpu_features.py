"""The differentiable operators on a GPU, or on its emulator."""

from functools import partial
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import pv_ops

pytestmark = pytest.mark.gpu
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
each_backend = pytest.mark.parametrize("backend", ["cuda", "reference"])
few = settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
channels = st.sampled_from([0, 1, 3, 4, 12, 33, 132])
REDUCTIONS = pv_ops.segment_sum, pv_ops.segment_mean, pv_ops.segment_max


def random_table(inputs, outputs, taps):
    table = torch.stack([torch.randperm(inputs + outputs)[:outputs] for _ in range(taps)], 1)
    return table.where(table < inputs, -1)


@each_dtype
@each_backend
@few
@given(st.integers(0, 70), st.integers(0, 300), st.integers(1, 8), channels)
def test_gather_and_scatter(agree_on_gpu, backend, dtype, rows, m, k, width):
    index, weight = torch.randint(-1, rows, (m, k)), torch.randn(m, k).to(dtype)
    index[: m // 2] = index[: m // 2].sort(0).values  # runs of one target
    agree = partial(agree_on_gpu, dtype=dtype, backend=backend, steps=2)
    agree(lambda b, x, i: pv_ops.weighted_gather(x.T, i, weight.to(x), backend=b), torch.randn(width, rows), index)
    agree(lambda b, x, i: pv_ops.weighted_scatter(x, i, weight.to(x), rows, backend=b), torch.randn(m, width), index)


@each_dtype
@each_backend
@few
@given(st.integers(0, 40), st.integers(0, 50), st.integers(1, 6), st.sampled_from([1, 5, 16]), channels, st.booleans())
def test_kernel_points_and_gathered_maxima(agree_on_gpu, backend, dtype, rows, m, k, size, width, gated):
    index, pos, query, points = torch.randint(-1, rows, (m, k)), *(torch.rand(n, 3) for n in (rows, m, size))
    agree, feat = partial(agree_on_gpu, dtype=dtype, backend=backend, steps=4), torch.randn(rows, width)

    def kernel(like):
        moved = [tensor.to(like.device) for tensor in (pos, query, index, points - 0.5)]
        return pv_ops.Neighbours(*moved[:3]), moved[3], 0.7

    def depthwise(b, x, weight, bias, gate):
        return pv_ops.kernel_depthwise(x, *kernel(x), weight, bias, gate=gate if gated else None, slope=0.5, backend=b)

    agree(lambda b, x, i: pv_ops.gather_max(x, i, backend=b), feat, index)
    agree(lambda b, x: pv_ops.kernel_sum(x, *kernel(x), backend=b), feat)
    agree(depthwise, feat, torch.randn(size, width), torch.randn(width), torch.randn(2, size + 1, size))


def scatter(feat, index, rows, backend="cuda"):
    return pv_ops.weighted_scatter(feat, index[:, None], torch.ones_like(feat[:, :1]), rows, backend=backend)


def test_scatter_keeps_its_bits_in_any_order_and_its_accuracy_at_any_scale(gpu):
    index, order = torch.randint(5, (4000,), device=gpu), torch.randperm(4000, device=gpu)
    scales = torch.tensor([1e-38, 1e-20, 1, 1e20, 1e34], device=gpu)
    feat = (torch.randn(4000, 3, device=gpu) + 1) * scales[index, None]
    got = scatter(feat, index, 5)
    assert got.equal(scatter(feat[order], index[order], 5))
    assert_close(got, scatter(feat.double(), index, 5, "reference").float(), rtol=2e-7, atol=0)
    assert scatter(torch.tensor([[1], [2**-30], [-1]], device=gpu), index[:3] * 0, 1).item() == 2**-30


def test_scatter_passes_on_what_is_not_finite(gpu):
    inf, nan = torch.inf, torch.nan
    feat = torch.tensor([[1, inf, -inf, inf, nan, 3e38, 0], [2, -5, -inf, -inf, 1, 3e38, 0], [1] * 7], device=gpu)
    want = torch.tensor([[3, inf, -inf, nan, nan, inf, 0], [1] * 7], device=gpu)
    assert_close(scatter(feat, torch.tensor([0, 0, 1], device=gpu), 2), want, equal_nan=True)


@each_dtype
@each_backend
@few
@given(st.lists(st.sampled_from([0, 1, 2, 63, 64, 127, 128, 129, 700]), min_size=2, max_size=7), channels)
def test_segments(agree_on_gpu, backend, dtype, sizes, width):
    offsets, feat = torch.tensor(sizes[:-1]).cumsum(0), torch.randn(width, sum(sizes)).round()
    for reduce in REDUCTIONS:
        agree_on_gpu(lambda b, x, o, f=reduce: f(x.T, o, backend=b), feat, offsets, dtype=dtype, backend=backend)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_segments_that_climb_several_levels(agree_on_gpu, reduce):
    offsets = torch.tensor([3, 4, 9000, 9000, 9100, 600_001])
    agree_on_gpu(lambda b, x, o: reduce(x, o, backend=b), torch.randn(600_010, 1) + 1, offsets)


@few
@given(st.lists(st.sampled_from([0, 1, 255, 256, 257, 700]), min_size=2, max_size=7), channels)
def test_the_segment_references_without_gradients(gpu, sizes, width):
    offsets, feat = torch.tensor(sizes[:-1]).cumsum(0), torch.randn(sum(sizes), width)
    feat[::300, :1] = torch.nan
    for reduce in REDUCTIONS:
        got = reduce(feat.to(gpu), offsets.to(gpu), backend="reference").cpu()
        assert_close(got, reduce(feat, offsets, backend="numba"), equal_nan=True, rtol=1e-5, atol=1e-4)


@each_backend
@pytest.mark.parametrize("length", [3, 700])
def test_the_first_of_ties_and_nans_wins(gpu, backend, length):
    feat = torch.randint(-2, 1, (2 * length, 50)) * torch.randn(2 * length, 50).sign().where(torch.arange(50) > 40, 1)
    feat[:, :20] = -torch.inf
    feat[:, 10:30][torch.rand(2 * length, 20) < 2 / length] = torch.nan
    feat[:, -1] *= 0  # zeros of both signs
    want = torch.stack([part.max(0).values for part in feat.requires_grad_().split(length)])
    got = pv_ops.segment_max(feat.to(gpu), torch.tensor([0, length, 2 * length], device=gpu), backend=backend).cpu()
    assert_close(got, want, equal_nan=True)
    assert_close(torch.autograd.grad(got.sum(), feat), torch.autograd.grad(want.sum(), feat))


@each_dtype
@each_backend
@few
@given(st.integers(8, 300), channels.filter(bool), st.sampled_from([0.0, 0.1, 1.0]), st.booleans())
def test_batch_norm(agree_on_gpu, backend, dtype, n, width, slope, counted):
    count = torch.randint(1, 4, (n,))
    count[0], count[-1] = 0, 300

    def run(b, feat, weight, bias, count):
        return pv_ops.batch_norm(feat, weight, bias, count if counted else None, slope=slope, backend=b)[0]

    inputs = torch.randn(width, n).T, torch.randn(width), torch.randn(width), count
    agree_on_gpu(run, *inputs, dtype=dtype, backend=backend, steps=2)


@each_backend
def test_statistics_survive_a_large_mean(gpu, backend):
    feat = (1000 + torch.randn(5000, 3) / 10).to(gpu)
    _, mean, var = pv_ops.batch_norm(feat, feat[0], feat[1], backend=backend)
    assert_close((var.double(), mean.double()), torch.var_mean(feat.double(), 0, correction=0), rtol=1e-3, atol=0)


@each_dtype
@pytest.mark.parametrize("width", [7, 64])
def test_dropout_draws_numbas_mask_both_ways(gpu, dtype, width):
    feat, seed = torch.randn(300, width).to(dtype), torch.tensor([2**61 + 12345])
    want = torch.ops.pv_ops.dropout(feat, seed, 0.3, "numba")
    assert torch.ops.pv_ops.dropout(feat.to(gpu), seed.to(gpu), 0.3, "cuda").cpu().equal(want)
    ones = torch.ones(300, width, dtype=dtype, device=gpu, requires_grad=True)
    out = pv_ops.dropout(ones, 0.3, backend="cuda")
    assert out.equal(torch.autograd.grad(out.sum(), ones)[0])
    assert 0.25 < (out == 0).float().mean() < 0.35


@pytest.mark.parametrize(
    ("inputs", "outputs", "taps", "before", "after", "dtype"),
    [
        (0, 5, 2, 3, 3, torch.float32),
        (5, 0, 2, 3, 3, torch.float32),
        (1, 1, 1, 1, 1, torch.float32),
        (50, 20, 27, 9, 16, torch.float32),  # few tiles, which share out the taps
        (30, 3, 35, 2, 2, torch.float32),
        (300, 390, 3, 70, 65, torch.float32),
        (90, 130, 8, 32, 48, torch.bfloat16),
        (90, 130, 8, 32, 48, torch.float16),
    ],
)
@each_backend
def test_table_conv(agree_on_gpu, backend, inputs, outputs, taps, before, after, dtype):
    table, group = random_table(inputs, outputs, taps), torch.randint(3, (outputs,))
    table[64:128] = -1  # a tile that reads nothing
    table[:, :-3] = table[:, :-3].where(torch.tensor(taps < 35), -1)  # or only through its last taps

    def run(b, feat, weight, bias, table, group):
        slope = 0.1 if dtype == torch.float32 else 1.0  # rounding could move a sum across the bend
        return pv_ops.table_conv(feat, weight, table, bias, group=group, slope=slope, backend=b)

    floats = torch.randn(inputs, before), torch.randn(taps, before, after), torch.randn(3, after)
    agree_on_gpu(run, *floats, table, group, dtype=dtype, backend=backend, steps=2)


@pytest.mark.parametrize(
    ("rows", "widths", "after", "dtype"),
    [
        (0, [3], 5, torch.float32),
        (3, [300, 1, 0, 7], 13, torch.float32),
        (200, [16, 64], 32, torch.float32),
        (200, [16, 64], 32, torch.bfloat16),
        (200, [16, 64], 32, torch.float16),
    ],
)
@each_backend
def test_linear(agree_on_gpu, backend, rows, widths, after, dtype):
    def run(b, weight, bias, *feats):
        weight = weight.T if len(feats) == 2 else weight.T.contiguous()
        return pv_ops.linear(feats, weight, bias, slope=float(dtype != torch.float32), backend=b)

    inputs = torch.randn(after, sum(widths)), torch.randn(after), *(torch.randn(rows, width) for width in widths)
    agree_on_gpu(run, *inputs, dtype=dtype, backend=backend, steps=3)


@each_dtype
def test_large_tiles(agree_on_gpu, gpu, dtype):
    rows = 64 * pv_ops._gpu.processors(gpu) + 5
    inputs = torch.randn(rows, 48), torch.randn(2, 48, 144), random_table(rows, rows, 2)
    agree_on_gpu(lambda b, *inputs: pv_ops.table_conv(*inputs, backend=b), *inputs, dtype=dtype)
    agree_on_gpu(lambda b, x, w: pv_ops.linear(x, w[0], backend=b), *inputs[:2], dtype=dtype)


@each_backend
def test_table_conv_equals_dense_convolution(gpu, backend):
    source = pv_ops.cover(torch.randint(6**3, (40,), device=gpu), 1, 6, backend=backend)
    target = pv_ops.cover(source.keys[::9], 1, 6, reach=1, backend=backend)
    feat, kernel = torch.randn(len(source), 4), torch.randn(8, 4, 3, 3, 3)
    dense = torch.zeros(6**3, 4).index_put((source.keys.cpu(),), feat).T.reshape(1, 4, 6, 6, 6)
    want = F.conv3d(dense, kernel, padding=1)[0].flatten(1).T[target.keys.cpu()]
    table, weight = pv_ops.kernel_map(source, target, backend=backend), kernel.flatten(2).permute(2, 1, 0)
    assert_close(pv_ops.table_conv(feat.to(gpu), weight.to(gpu), table, backend=backend).cpu(), want, rtol=0, atol=3e-5)


def test_bfloat16_precision_rounds_the_operands_only(gpu):
    feat, weight, bias = torch.randn(70, 48), torch.randn(48, 32), torch.randn(32)
    got = pv_ops.linear(feat.to(gpu), weight.to(gpu), bias.to(gpu), precision="bfloat16", backend="cuda")
    assert_close(got.cpu(), feat.bfloat16().float() @ weight.bfloat16().float() + bias, rtol=0, atol=1e-4)


@each_backend
def test_products_follow_autocast(gpu, backend, autocast):
    feat, weight = torch.randn(70, 48, device=gpu), torch.randn(48, 32, device=gpu, requires_grad=True)
    with autocast(torch.bfloat16):
        out = pv_ops.linear(feat, weight, backend=backend)
    assert_close(out, (feat @ weight).bfloat16(), rtol=0, atol=0.3)
    assert_close(torch.autograd.grad(out.sum(), weight)[0], feat.sum(0)[:, None].expand(-1, 32), rtol=0, atol=0.3)


def test_a_repeated_row_refuses_a_wrong_gradient(gpu):
    feat, weight = torch.ones(2, 1, device=gpu, requires_grad=True), torch.ones(1, 1, 1, device=gpu)
    with pytest.raises(ValueError, match="twice"):
        pv_ops.table_conv(feat, weight, torch.tensor([[1], [1]], device=gpu), backend="cuda").sum().backward()


def test_views_that_start_anywhere(gpu):
    feat, offsets = torch.randn(41, device=gpu)[1:].view(10, 4), torch.tensor([0, 3, 10], device=gpu)
    index = torch.arange(10, device=gpu).flip(0)[:, None]
    assert pv_ops.weighted_gather(feat, index, torch.ones_like(feat[:, :1]), backend="cuda").equal(feat.flip(0))
    want = torch.stack([feat[a:b].amax(0) for a, b in pairwise(offsets.tolist())])
    assert pv_ops.segment_max(feat, offsets, backend="cuda").equal(want)


def test_unchecked_indices_stay_inside_their_buffers(gpu):
    ones, options = partial(torch.ones, device=gpu), {"check": False, "backend": "cuda"}
    feat, wild = ones(3, 2, requires_grad=True), torch.tensor([[0, 2**30], [-(2**30), 3]], device=gpu).int()
    assert pv_ops.weighted_gather(feat, wild, ones(2, 2), **options).tolist() == [[1, 1], [0, 0]]
    assert pv_ops.weighted_scatter(feat[:2], wild, ones(2, 2), 3, **options).sum() == 2
    out = pv_ops.table_conv(feat, ones(2, 2, 1), wild, **options)
    assert (out.tolist(), torch.autograd.grad(out.sum(), feat)[0].sum().item()) == ([[2], [0]], 2)
    assert pv_ops.linear(feat[:2], ones(2, 16), ones(2, 16), group=wild[:, 1], **options).eq(3).all()
    voxels = pv_ops.cover(wild, 1, 2, **options)
    assert voxels.keys.tolist() == [0, 3]
    assert pv_ops.kernel_map(voxels, pv_ops.Voxels(wild[0], voxels.rows), 1, backend="cuda").tolist() == [[0], [-1]]
    feat, offsets = ones(300, 5, requires_grad=True), torch.tensor([-(2**31), 2**31 - 1, 7, -5, 2**30, 0], device=gpu)
    for reduce in REDUCTIONS:
        assert torch.autograd.grad(reduce(feat, offsets, **options).sum(), feat)[0].shape == feat.shape


def test_kernels_stay_in_one_compiled_graph(gpu):
    def run(feat, weight, table, offsets):
        feat = pv_ops.batch_norm(pv_ops.table_conv(feat, weight, table), weight[0, 0], weight[0, 1], slope=0.1)[0]
        return pv_ops.segment_max(pv_ops.weighted_gather(feat, table, table / 9), offsets)

    inputs = torch.randn(9, 5), torch.randn(2, 5, 5), random_table(9, 9, 2), torch.tensor([0, 4, 9])
    feat, weight, *tables = (tensor.to(gpu).requires_grad_(tensor.is_floating_point()) for tensor in inputs)
    compiled = torch.compile(run, fullgraph=True, dynamic=True, backend="aot_eager")
    with pv_ops.gpu_kernels():
        got, want = (call(feat, weight, *tables) for call in (compiled, run))
    assert "pv_ops_segment_argmax" in want.grad_fn.name()
    assert_close(*([out, *torch.autograd.grad(out, (feat, weight), out)] for out in (got, want)), rtol=0, atol=0)
