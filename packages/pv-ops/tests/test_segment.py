from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pv_ops.segment import batch_offsets, segment_max, segment_mean, segment_sum

REDUCTIONS = [segment_sum, segment_mean, segment_max]
each_reduction = pytest.mark.parametrize("reduce", REDUCTIONS)


def test_offsets_count_clouds_without_points():
    assert batch_offsets(torch.tensor([1, 1, 3])).tolist() == [0, 0, 2, 2, 3]
    assert batch_offsets(torch.tensor([]).long()).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("reduce", "values", "gradient"),
    [
        (segment_sum, [8, 0, -3], [0, 1, 1, 4, 0]),
        (segment_mean, [4, 0, -3], [0, 0.5, 0.5, 4, 0]),
        (segment_max, [6, 0, -3], [0, 0, 1, 4, 0]),
    ],
)
def test_by_hand_with_rows_outside_the_segments(backend, reduce, values, gradient):
    feat = torch.tensor([[torch.nan], [2.0], [6.0], [-3.0], [torch.inf]], requires_grad=True)
    out = reduce(feat, torch.tensor([1, 3, 3, 4]), backend=backend)
    out.backward(torch.tensor([[1.0], [2.0], [4.0]]))
    assert out.flatten().tolist() == values
    assert feat.grad.flatten().tolist() == gradient


@pytest.mark.parametrize("length", [3, 20, 700])
def test_the_first_of_ties_and_nans_wins(backend, length):
    feat = torch.randint(3, (2 * length, 70)).float()
    feat[:, :20] = -torch.inf
    feat[:, 10:40][torch.rand(2 * length, 30) < 2 / length] = torch.nan
    want = torch.stack([part.max(0).values for part in feat.requires_grad_().split(length)])
    offsets = torch.tensor([0, length, 2 * length])
    got = segment_max(feat, offsets, backend=backend)
    assert_close(got, want, equal_nan=True)
    assert_close(segment_max(feat.detach(), offsets, backend=backend), want, equal_nan=True)
    assert_close(torch.autograd.grad(got.sum(), feat), torch.autograd.grad(want.sum(), feat))


@given(st.lists(st.sampled_from([0, 1, 2, 9, 127, 128, 129, 257, 700]), min_size=2, max_size=8), st.integers(0, 70))
def test_numba_equals_reference(agree, sizes, channels):
    offsets, feat = torch.tensor(sizes[:-1]).cumsum(0), torch.randn(channels, sum(sizes)).round()
    for reduce in REDUCTIONS:
        agree(lambda b, x, reduce=reduce: reduce(x.T, offsets, backend=b), feat)
    assert_close(segment_max(feat.T, offsets), segment_max(feat.T, offsets, backend="reference"))


def test_long_sums_stay_accurate(backend):
    feat, offsets = torch.full((3_000_000, 1), 0.1), torch.tensor([0, 3_000_000])
    assert segment_mean(feat, offsets, backend=backend).item() == pytest.approx(0.1, rel=2e-6)  # one by one: 3e-2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_summed_in_float32(backend, dtype):
    out = segment_mean(torch.full((5000, 2), 100, dtype=dtype), torch.tensor([0, 5000]), backend=backend)
    assert (out.dtype, out.tolist()) == (dtype, [[100, 100]])


@each_reduction
def test_bits_depend_neither_on_threads_nor_on_other_segments(backend, reduce):
    feat, offsets, threads = torch.randn(3000, 35), [0, 7, 300, 2900, 3000], torch.get_num_threads()
    together = reduce(feat, torch.tensor(offsets), backend=backend)
    torch.set_num_threads(1)
    try:
        alone = [reduce(feat[a:b], torch.tensor([0, b - a]), backend=backend) for a, b in pairwise(offsets)]
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(together, torch.cat(alone))


def test_max_saves_only_its_rows():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.shape), lambda x: x):
        segment_max(torch.randn(50, 4, requires_grad=True), torch.tensor([0, 20, 50]))
    assert saved == [(2, 4)]


@each_reduction
def test_second_derivatives(reduce):
    feat, offsets, results = torch.randn(9, 3, requires_grad=True), torch.tensor([1, 4, 4, 8]), []
    for backend in "numba", "reference":
        (first,) = torch.autograd.grad(reduce(feat, offsets, backend=backend).pow(3).sum(), feat, create_graph=True)
        results.append(torch.autograd.grad(first.square().sum(), feat))
    assert_close(*results)


def test_opcheck():
    feat, offsets = torch.randn(9, 3, requires_grad=True), torch.tensor([1, 4, 4, 8], dtype=torch.int32)
    ops, pooled = torch.ops.pv_ops, torch.randn(3, 3, requires_grad=True)
    torch.library.opcheck(ops.segment_sum, (feat, offsets, True, "numba"))
    torch.library.opcheck(ops.segment_spread, (pooled, offsets, 9, True, "numba"))
    torch.library.opcheck(ops.segment_max, (feat.detach(), offsets, "numba"))
    torch.library.opcheck(ops.segment_argmax, (feat, offsets, "numba"))
    torch.library.opcheck(ops.segment_place, (pooled, ops.segment_argmax(feat, offsets, "numba")[1], 9, "numba"))


def test_compiles_as_one_graph(backend):
    def run(feat, offsets):
        pooled = [reduce(feat, offsets, backend=backend) for reduce in REDUCTIONS]
        return torch.cat([*pooled, segment_max(feat.detach(), offsets, backend=backend)])

    compiled = torch.compile(run, fullgraph=True, dynamic=True, backend="aot_eager")
    feat, offsets = torch.randn(9, 3, requires_grad=True), torch.tensor([1, 4, 4, 8])
    got, want = compiled(feat, offsets), run(feat, offsets)
    assert_close(got, want)
    assert_close(torch.autograd.grad(got, feat, want), torch.autograd.grad(want, feat, want))
    with pytest.raises(ValueError, match="offsets must"):
        compiled(feat, offsets + 5)


@each_reduction
def test_autocast_gives_float32(reduce):
    feat, offsets = torch.randn(9, 3).bfloat16().requires_grad_(), torch.tensor([0, 4, 9])
    with torch.autocast("cpu"):
        out = reduce(feat, offsets)
    assert_close(out, reduce(feat.float(), offsets))
    assert torch.autograd.grad(out.sum(), feat)[0].dtype == torch.bfloat16


@each_reduction
@pytest.mark.parametrize("offsets", [[0, 5], [-1, 2], [0, 3, 2], [0, 2**32], []])
def test_bad_offsets(backend, reduce, offsets):
    with pytest.raises(ValueError, match="offsets must"):
        reduce(torch.ones(4, 2), torch.tensor(offsets, dtype=torch.int64), backend=backend)


@each_reduction
def test_unchecked_offsets_stay_inside_the_buffers(reduce):
    feat = torch.full((900, 5), torch.nan)[300:600].fill_(1).requires_grad_()
    assert reduce(feat, torch.tensor([0, 200, 600]), check=False).isfinite().all()
    out = reduce(feat, torch.tensor([-(2**31), 2**31 - 1, 7, -5, 2**30, 0]), check=False)
    assert torch.autograd.grad(out.sum(), feat)[0].shape == feat.shape
