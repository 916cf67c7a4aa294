"""The references as a GPU needs them: few operations, bounded memory, accurate sums, nothing asked of the host."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pv_ops
from pv_ops import _blocks

REFERENCE = {"backend": "reference"}
UNCHECKED = {"backend": "reference", "check": False}


def calls(rows, taps=27, device="cpu"):
    """Each feature operator, as a function of feat (rows, C) and weight (taps, C, C). Most entries are absent."""
    torch.manual_seed(1)
    table = torch.stack([torch.randperm(3 * rows)[:rows] for _ in range(taps)], 1)
    table, shares = table.where(table < rows, -1).int(), torch.randint(1, 9, table.shape) / 8
    offsets, group = torch.tensor([1, rows // 3, rows // 3, rows - 1]), torch.arange(rows, dtype=torch.int32) % 2
    table, shares, offsets, group = (tensor.to(device) for tensor in (table, shares, offsets, group))
    return {
        "table_conv": lambda x, w: pv_ops.table_conv(x, w, table, w[0, :2], group=group, slope=0.1, **UNCHECKED),
        "linear": lambda x, w: pv_ops.linear(x, w[0], w[1, :2], group=group, slope=0.1, **UNCHECKED),
        "joined": lambda x, w: pv_ops.linear([x, x, x], w[:3].flatten(0, 1), w[0, 0], slope=0.1, **UNCHECKED),
        "weighted_gather": lambda x, w: pv_ops.weighted_gather(x, table, shares, **UNCHECKED),
        "weighted_scatter": lambda x, w: pv_ops.weighted_scatter(x, table, shares, rows, **UNCHECKED),
        "segment_mean": lambda x, w: pv_ops.segment_mean(x, offsets, **UNCHECKED),
        "segment_max": lambda x, w: pv_ops.segment_max(x, offsets, **UNCHECKED),
        "batch_norm": lambda x, w: pv_ops.batch_norm(x, w[0, 0], w[0, 1], slope=0.1, **REFERENCE)[0],
        "counted_norm": lambda x, w: pv_ops.batch_norm(x, w[0, 0], w[0, 1], group + 1, slope=0.1, **REFERENCE)[0],
    }


each_call = pytest.mark.parametrize("name", calls(3))


def leaves(rows, channels, taps=27, **options):
    torch.manual_seed(0)
    shapes = (rows, channels), (taps, channels, channels)
    return [torch.randn(shape).to(**options).requires_grad_() for shape in shapes]


def with_gradients(call, *inputs):
    out = call(*inputs)
    up = (torch.arange(out.numel(), device=out.device) % 7 - 2).view(out.shape).to(out.dtype)
    return out, *torch.autograd.grad(out, inputs, up, materialize_grads=True)


def set_budget(monkeypatch, values):
    monkeypatch.setattr(_blocks, "CPU_VALUES", values)
    monkeypatch.setattr("pv_ops.neighbours.reference.PAIRS", values)


class Watch(TorchDispatchMode):
    """Counts the operations that are not views, and notes what they return."""

    def __init__(self):
        super().__init__()
        self.count, self.largest, self.devices, self.collisions = 0, 0, set(), 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        out = operator(*args, **kwargs or {})
        made = [tensor for tensor in tree_leaves(out) if isinstance(tensor, torch.Tensor) and tensor.numel()]
        self.devices |= {tensor.device.type for tensor in made}
        if not operator.is_view:
            self.count += 1
            self.largest = max([self.largest, *(tensor.numel() for tensor in made)])
        if operator.__name__.startswith(("index_add", "scatter_add", "scatter_reduce")) and args[2].is_cpu:
            targets = args[2] if args[2].ndim == 1 else args[2][:, 0]
            self.collisions = max(self.collisions, int(targets.bincount().max()))
        return out


@each_call
def test_saves_little_more_than_input_and_output(name):
    call, (feat, weight), saved = calls(2000)[name], leaves(2000, 64), {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        out = call(feat, weight)
    tables = 2000 * 27 * {"table_conv": 4, "weighted_gather": 8, "weighted_scatter": 12}.get(name, 0)
    saved.pop(weight.untyped_storage().data_ptr(), None)
    assert 0 < sum(saved.values()) < 1.15 * feat.nbytes + out.nbytes + tables


@each_call
def test_temporaries_and_operations_at_ten_times_the_size(name):
    seen = []
    for rows in 2**12, 2**20, 10 * 2**20:
        with torch.device("meta"):
            call, inputs = calls(rows, device="meta")[name], leaves(rows, 64, device="meta")
        with Watch() as watch:
            with_gradients(call, *inputs)
        assert watch.largest <= max(_blocks.GPU_VALUES, 1.1 * inputs[0].numel())
        seen.append(watch.count)
    assert seen[0] < 70
    assert max(seen) < 35 * _blocks.MOST_BLOCKS


@each_call
@pytest.mark.parametrize("learns", [False, True])
def test_needs_no_values_and_nothing_from_the_host(name, learns):
    call, inputs = calls(600, device="meta")[name], leaves(600, 4, device="meta")
    with Watch() as watch, torch.set_grad_enabled(learns):
        with_gradients(call, *inputs) if learns else call(*inputs)
    assert watch.devices == {"meta"}


@each_call
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_features_with_float32_weights_off_the_cpu(name, dtype):
    feat, weight = leaves(600, 4, device="meta")
    out, *gradients = with_gradients(calls(600, device="meta")[name], feat.to(dtype), weight)
    assert out.dtype == (torch.float32 if name in ("table_conv", "linear", "joined") else dtype)
    assert [gradient.dtype for gradient in gradients] == [dtype, torch.float32]


@each_call
def test_few_writes_go_to_one_place(name):
    call, inputs = calls(20_000)[name], leaves(20_000, 2, dtype=torch.float32)
    with Watch() as watch:
        with_gradients(call, *inputs)
    assert watch.collisions <= 27 * _blocks.SHARERS


@each_call
@pytest.mark.parametrize("values", [1, 700])
def test_blocks_change_nothing(name, values, monkeypatch):
    call, inputs = calls(301)[name], leaves(301, 5, dtype=torch.float64)
    whole = with_gradients(call, *inputs)
    set_budget(monkeypatch, values)
    assert_close(with_gradients(call, *inputs), whole, rtol=1e-12, atol=1e-11)


@each_call
def test_first_and_second_derivatives(name, monkeypatch):
    set_budget(monkeypatch, 12)
    call, inputs = calls(9, 3)[name], leaves(9, 2, 3, dtype=torch.float64)
    assert torch.autograd.gradcheck(call, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)


@each_call
def test_function_transforms(name, monkeypatch):
    set_budget(monkeypatch, 12)
    call, (feat, weight) = calls(9, 3)[name], leaves(9, 2, 3, dtype=torch.float64)
    want = torch.autograd.functional.jacobian(call, (feat, weight))
    assert_close(torch.func.jacrev(call, (0, 1))(feat, weight), want)
    assert_close(torch.vmap(call, (0, None))(torch.stack([-feat, feat]), weight)[1], call(feat, weight))
    with forward_ad.dual_level():  # while the weight's gradient is recorded too
        tangent = forward_ad.unpack_dual(call(forward_ad.make_dual(feat, torch.ones_like(feat)), weight)).tangent
    assert_close(tangent, want[0].sum((2, 3)))


def test_one_compiled_graph_serves_every_size(monkeypatch):
    def run(feat, weight, table, offsets):
        group, shares = table[:, 0] % 2, table / 9
        feat = pv_ops.table_conv(feat, weight, table, weight[0, :2], group=group, slope=0.1, **UNCHECKED)
        feat = pv_ops.batch_norm(feat, weight[0, 0], weight[0, 1], group + 1, slope=0.1, **REFERENCE)[0]
        feat = pv_ops.linear([feat, feat.sin()], weight[:2].flatten(0, 1), **UNCHECKED)
        feat = pv_ops.batch_norm(feat, weight[1, 0], weight[1, 1], **REFERENCE)[0]
        feat = pv_ops.weighted_gather(feat, table, shares, **UNCHECKED)
        feat = pv_ops.weighted_scatter(feat, table, shares, feat.shape[0], **UNCHECKED)
        return pv_ops.segment_max(feat, offsets, **UNCHECKED) + pv_ops.segment_mean(feat, offsets, **UNCHECKED)

    set_budget(monkeypatch, 1000)
    compiled = torch.compile(run, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in (50, "default"), (700, "fail_on_recompile"):
        inputs = leaves(rows, 5, 3, dtype=torch.float64)
        tables = torch.randint(-1, rows, (rows, 3)), torch.tensor([0, 7, 7, 9, 11, rows])
        with torch.compiler.set_stance(stance):
            got = with_gradients(lambda *args, tables=tables: compiled(*args, *tables), *inputs)
        assert_close(got, with_gradients(lambda *args, tables=tables: run(*args, *tables), *inputs))


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", ["table_conv", "linear", "joined", "weighted_gather", "weighted_scatter"])
def test_long_sums_of_half_precision(name, autocast, monkeypatch):
    """Every row reads row 0 and takes bias 0. One by one, bfloat16 counts no further than 256."""
    set_budget(monkeypatch, 100)
    first, ones = torch.zeros(3000, 2, dtype=torch.int32), torch.ones(3000, 2)
    call = {
        "table_conv": lambda x, w: pv_ops.table_conv(x, w, first, **UNCHECKED),
        "linear": lambda x, w: pv_ops.linear(x, w[0], w[1], group=first[:, 0], **UNCHECKED),
        "joined": lambda x, w: pv_ops.linear([x, x], w.flatten(0, 1), w[0], group=first[:, 0], **UNCHECKED),
        "weighted_gather": lambda x, w: pv_ops.weighted_gather(x, first, ones, **UNCHECKED),
        "weighted_scatter": lambda x, w: pv_ops.weighted_scatter(x, first, ones, 1, **UNCHECKED),
    }[name]
    inputs = torch.ones(3000, 2, requires_grad=True), torch.ones(2, 2, 2, requires_grad=True)
    with torch.autocast("cpu", enabled=autocast):
        got = with_gradients(call, *(inputs if autocast else [tensor.bfloat16() for tensor in inputs]))
    assert {tensor.dtype for tensor in got} == {torch.float32 if autocast else torch.bfloat16}
    assert_close(got, with_gradients(call, *inputs), rtol=2**-7, atol=0, check_dtype=False)


def test_sums_do_not_depend_on_the_order_of_their_terms():
    torch.manual_seed(0)
    feat, index, weight = torch.randn(20_000, 16), torch.randint(50, (20_000, 1)), torch.rand(20_000, 1)
    results = [
        (
            pv_ops.weighted_scatter(feat[order], index[order], weight[order], 50, **REFERENCE),
            pv_ops.segment_sum(feat[order], torch.tensor([0, 20_000]), **REFERENCE),
        )
        for order in (torch.arange(20_000), torch.randperm(20_000))
    ]
    assert_close(*results, rtol=0, atol=0)


@given(st.lists(st.sampled_from([0, 1, 255, 256, 257, 600]), min_size=3, max_size=8))
@settings(max_examples=30)
def test_segments_that_end_around_a_piece(sizes):
    feat, offsets = torch.randint(-9, 0, (sum(sizes), 3)).float(), torch.tensor(sizes[:-1]).cumsum(0)
    parts = [feat[a:b] if b > a else torch.zeros(1, 3) for a, b in pairwise(offsets)]
    assert pv_ops.segment_sum(feat, offsets, **REFERENCE).equal(torch.stack([part.sum(0) for part in parts]))
    assert pv_ops.segment_max(feat, offsets, **REFERENCE).equal(torch.stack([part.amax(0) for part in parts]))


@pytest.mark.parametrize("count", [None, torch.ones(3000)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_norm_of_half_features_with_float32_weights(count, dtype):
    feat, weight, bias = (300 * torch.randn(3000, 4)).to(dtype), torch.randn(4), torch.randn(4)
    out, mean, var = pv_ops.batch_norm(feat, weight, bias, count, **REFERENCE)
    want = F.batch_norm(feat.double(), None, None, weight.double(), bias.double(), training=True)
    assert_close(out, want.to(dtype), rtol=2**-7, atol=1e-4)
    assert_close((var, mean), torch.var_mean(feat.float(), 0, correction=0), rtol=1e-4, atol=1e-3)  # past float16


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rows", [3, 500_000])
def test_statistics_of_few_and_many_rows(dtype, rows):
    torch.manual_seed(0)
    feat = 100 + torch.randn(rows, 2, dtype=dtype)
    _, mean, var = pv_ops.batch_norm(feat, torch.ones(2), torch.zeros(2), **REFERENCE)
    assert_close((var, mean), torch.var_mean(feat, 0, correction=0), rtol=1e-5, atol=0)


def test_norm_of_one_row_or_a_constant_channel():
    for rows in 1, 5:
        out, mean, var = pv_ops.batch_norm(torch.full((rows, 1), 3.0).double(), torch.ones(1), torch.ones(1))
        assert (mean.item(), var.item()) == (3, 0)
        assert_close(out, torch.ones(rows, 1).double())


def searches(pos, query, k, backend="reference", **batches):
    return (
        pv_ops.knn(pos, query, k, backend=backend, **batches),
        pv_ops.ball_query(pos, query, 1.5, k, backend=backend, **batches),
        pv_ops.furthest_point_sample(pos, k, batch=batches["batch"], backend=backend),
    )


def ragged(sizes):
    return torch.arange(len(sizes)).repeat_interleave(torch.as_tensor(sizes))


def test_many_clouds_take_no_more_operations_than_a_few():
    counts = []
    for clouds in 100, 1000:
        batch = ragged(24 + torch.arange(clouds) % 8)
        pos = torch.randint(4, (len(batch), 3)).float()
        with Watch() as watch:
            searches(pos, pos, 4, batch=batch)
        counts.append(watch.count)
    assert counts[1] <= counts[0] < 250


@pytest.mark.parametrize("sizes", [[300], [3000], [30] * 300, [1000] + [3] * 300])
def test_searches_stay_within_their_block(sizes, monkeypatch):
    set_budget(monkeypatch, 100_000)
    pos = torch.rand(sum(sizes), 3)
    with Watch() as watch:
        searches(pos, pos, 4, batch=ragged(sizes))
    assert watch.largest <= 100_000


@pytest.mark.parametrize("pairs", [1, 500, 2**22])
@pytest.mark.parametrize("k", [1, 7, 30])
def test_padded_clouds_give_what_each_gives_alone(pairs, k, monkeypatch):
    torch.manual_seed(0)
    batch, query_batch = ragged([6, 7, 0, 23, 31, 25, 1, 7]), ragged([7, 6, 2, 12, 15, 13, 3, 0])
    pos, query = (torch.randint(3, (len(b), 3)).float() for b in (batch, query_batch))  # many ties
    batches = {"batch": batch, "query_batch": query_batch}
    want = searches(pos, query, k, "numba", **batches)
    set_budget(monkeypatch, pairs)
    assert_close(searches(pos, query, k, **batches), want, rtol=0, atol=0)


def test_kernel_maps_in_blocks(monkeypatch):
    coords = torch.randint(20, (3000, 3)).unique(dim=0)

    def maps():
        return pv_ops.submanifold_map(coords, **REFERENCE), pv_ops.strided_map(coords, kernel_size=3, **REFERENCE)

    whole = maps()
    set_budget(monkeypatch, 5000)
    assert_close(maps(), whole, rtol=0, atol=0)
    with Watch() as watch:
        pv_ops.strided_map(coords, kernel_size=3, **REFERENCE)
    assert watch.largest <= 27 * len(coords)
