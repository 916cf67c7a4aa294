"""Parity with the optional backends. Without one its tests skip, or fail if PV3D_EXTRAS=1."""

import os
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pv_ops import table_conv
from pv_ops.conv import reference
from pv_ops.segment import segment_max, segment_mean, segment_sum
from pv_ops.sparse import grid_subsample, strided_map, submanifold_map, transposed_map


def need(module):
    return import_module(module) if os.environ.get("PV3D_EXTRAS") == "1" else pytest.importorskip(module)


@pytest.fixture(scope="module")
def scatter():
    return need("torch_scatter")


@pytest.fixture(scope="module")
def spconv():
    return need("spconv.pytorch")


@pytest.fixture(scope="module")
def spconv_conv(spconv):
    return import_module("pv_ops.conv._spconv").table_conv


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def with_gradients(run, *inputs):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = run(*leaves)
    up = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out.dtype)
    return [out, *torch.autograd.grad(out, leaves, up)]


@pytest.mark.parametrize("reduce", [segment_sum, segment_mean, segment_max])
@given(
    sizes=st.lists(st.sampled_from([0, 1, 2, 3, 200]), min_size=2, max_size=8),
    channels=st.integers(0, 20),
    dtype=st.sampled_from([torch.bfloat16, torch.float32, torch.float64]),
)
def test_scatter_equals_reference(scatter, reduce, sizes, channels, dtype):
    values = torch.tensor([-1, 0, 2, torch.nan, torch.inf, -torch.inf, torch.finfo(dtype).min], dtype=dtype)
    feat, offsets = values[torch.randint(7, (channels, sum(sizes)))].T, torch.tensor(sizes[:-1]).cumsum(0)
    feat[:, ::2] = torch.randn(feat[:, ::2].shape).round()
    got = with_gradients(lambda x: reduce(x, offsets, backend="scatter"), feat)
    assert_close(got, with_gradients(lambda x: reduce(x, offsets, backend="reference"), feat), equal_nan=True)
    assert_close(reduce(feat, offsets, backend="scatter"), got[0], equal_nan=True)


def test_scatter_passes_opcheck(scatter):
    feat, offsets = torch.randn(9, 3, requires_grad=True), torch.tensor([1, 4, 4, 8], dtype=torch.int32)
    torch.library.opcheck(torch.ops.pv_ops.segment_sum, (feat, offsets, True, "scatter"))
    torch.library.opcheck(torch.ops.pv_ops.segment_argmax, (feat, offsets, "scatter"))


def test_scatter_stays_inside_the_buffers(scatter):
    offsets = torch.tensor([-(2**30), 2, 2**30])
    assert segment_sum(torch.ones(3, 1), offsets, check=False, backend="scatter").tolist() == [[2], [1]]


@given(st.integers(0, 60), st.integers(0, 60), st.integers(1, 9), st.integers(1, 20), st.integers(1, 20), st.booleans())
def test_spconv_equals_reference(spconv_conv, inputs, outputs, taps, cin, cout, grouped):
    table = torch.rand(inputs + outputs, taps).argsort(0)[:outputs].int()
    table[table >= inputs] = -1
    group = torch.randint(3, (outputs,)).int() if grouped else None
    leaves = torch.randn(cin, inputs).T, torch.randn(taps, cin, cout), torch.randn(3 if grouped else 1, cout)
    got = with_gradients(lambda x, w, b: spconv_conv(x, w, table, b, group, 0.1), *leaves)
    want = with_gradients(lambda x, w, b: reference.table_conv(x, w, table, b, group, 0.1), *leaves)
    assert_close(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_spconv_keeps_the_dtype(spconv_conv, dtype):
    feat, weight = torch.tensor([[1], [2]], dtype=dtype), torch.tensor([[[10]], [[1]]], dtype=dtype)
    out = spconv_conv(feat, weight, torch.tensor([[0, 1], [1, -1]]).int(), feat[:1], None, 1.0)
    assert_close(out, torch.tensor([[13], [21]], dtype=dtype))


def test_spconv_is_right_on_several_threads_and_leaves_them(spconv_conv, threads):
    threads(2)
    table = torch.rand(50_000, 8).argsort(0).int()
    leaves = torch.randint(-3, 4, (50_000, 32)).float(), torch.randint(-3, 4, (8, 32, 32)).float(), torch.zeros(1, 32)

    def run(conv):
        out, for_feat, *_ = with_gradients(lambda x, w, b: conv(x, w, table, b, None, 1.0), *leaves)
        return out, for_feat, torch.get_num_threads()

    want = run(reference.table_conv)
    assert_close(run(spconv_conv), want, rtol=0, atol=1e-3)
    with ThreadPoolExecutor(1) as pool:
        assert_close(pool.submit(run, spconv_conv).result(), want, rtol=0, atol=1e-3)


@pytest.mark.parametrize("shape", [(2, 2, 0), (3, 2, 1), (3, 1, 1)])
def test_maps_give_what_spconv_layers_do(spconv, threads, shape):
    threads(1)
    cells = grid_subsample(torch.rand(900, 3) * 16 + 4, 1, batch=torch.arange(900) // 500)
    coords, batch, feat = cells.coords, cells.batch, torch.randn(len(cells.coords), 4)
    options = {"bias": False, "algo": spconv.ConvAlgo.Native}
    same = spconv.SubMConv3d(4, 4, 3, **options)
    strided = spconv.SparseConv3d(4, 4, *shape, indice_key="down", **options)
    inverse = spconv.SparseInverseConv3d(4, 4, shape[0], indice_key="down", **options)

    def ours(layer, feat, table):
        return table_conv(feat, layer.weight.flatten(1, 3).permute(1, 2, 0), table)

    fine = spconv.SparseConvTensor(feat, torch.column_stack([batch, coords]).int(), [24] * 3, 2)
    assert_close(ours(same, feat, submanifold_map(coords, batch=batch)), same(fine).features)

    coarse, down = strided(fine), strided_map(coords, *shape, batch=batch)
    voxels, rows = coarse.indices.long().unique(dim=0, return_inverse=True)
    assert torch.equal(torch.column_stack([down.batch, down.coords]), voxels)
    out = ours(strided, feat, down.table)
    assert_close(out[rows], coarse.features)
    assert_close(ours(inverse, out, transposed_map(down.table, len(feat))), inverse(coarse).features)
