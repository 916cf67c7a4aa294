"""The differentiable operators under torch's own tools."""

from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import pv_ops

TABLE = torch.stack([torch.arange(9), torch.arange(9) - 1], 1)
OFFSETS, SHARES = torch.tensor([0, 4, 4, 9]), torch.linspace(0, 1, 18).view(9, 2)
POS = torch.linspace(0, 1, 27).view(9, 3)
KERNEL = pv_ops.Neighbours(POS, POS, TABLE), POS[:4] - 0.2, 0.5
CALLS = {
    "table_conv": lambda x, w: pv_ops.table_conv(x, w, TABLE, w[0, 0], slope=0.1),
    "linear": lambda x, w: pv_ops.linear([x[:, :2], x[:, 2:]], w[0], w[1], group=TABLE[:, 0] % 5),
    "weighted_gather": lambda x, w: pv_ops.weighted_gather(x, TABLE, SHARES),
    "weighted_scatter": lambda x, w: pv_ops.weighted_scatter(x, TABLE, SHARES, 12),
    "gather_max": lambda x, w: pv_ops.gather_max(x, TABLE),
    "kernel_sum": lambda x, w: pv_ops.kernel_sum(x, *KERNEL).flatten(1),
    "kernel_depthwise": lambda x, w: pv_ops.kernel_depthwise(x, *KERNEL, w[0, :4], w[1, 0], gate=w[..., :4], slope=0.1),
    "segment_sum": lambda x, w: pv_ops.segment_sum(x, OFFSETS),
    "segment_mean": lambda x, w: pv_ops.segment_mean(x, OFFSETS),
    "segment_max": lambda x, w: pv_ops.segment_max(x, OFFSETS),
    "batch_norm": lambda x, w: pv_ops.batch_norm(x, w[0, 0], w[0, 1], slope=0.1)[0],
    "dropout": lambda x, w: pv_ops.dropout(x, 0.5),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))


def differentiate(call, dtype=torch.float32):
    torch.manual_seed(0)
    leaves = [torch.randn(shape).bfloat16().to(dtype).requires_grad_() for shape in ((9, 5), (2, 5, 5))]
    out = call(*leaves)
    up = torch.linspace(-1, 1, out.numel()).view(out.shape).to(out.dtype)
    return [tensor.float() for tensor in (out, *torch.autograd.grad(out, leaves, up, materialize_grads=True))]


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "pv_ops":
            self.seen.setdefault(operator, args)
        return operator(*args, **kwargs or {})


@each_call
def test_opcheck(call):
    with Calls() as forward:
        call(torch.randn(9, 5, requires_grad=True), torch.randn(2, 5, 5, requires_grad=True))
    with Calls() as both:
        differentiate(call)
    assert forward.seen
    for operator, args in (both.seen | forward.seen).items():
        learns = operator in forward.seen

        def fresh(tensor, learns=learns):
            return tensor.detach().requires_grad_(learns and tensor.requires_grad)

        torch.library.opcheck(operator, torch.utils._pytree.tree_map_only(torch.Tensor, fresh, args))


@each_call
def test_compiles_into_one_graph(call):
    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")
    torch.testing.assert_close(differentiate(compiled), differentiate(call), rtol=0, atol=0)


def test_a_compiled_graph_keeps_the_range_check():
    gather = torch.compile(pv_ops.weighted_gather, fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match="index must lie in"):
        gather(torch.ones(3, 5), TABLE, SHARES)


@each_call
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_is_summed_in_float32(call, autocast):
    with torch.autocast("cpu", enabled=autocast):
        got = differentiate(call, torch.bfloat16)
    torch.testing.assert_close(got, differentiate(call), rtol=0.02, atol=0.03)


@pytest.mark.parametrize("name", ["linear", "batch_norm", "kernel_depthwise"])
def test_second_derivatives_that_the_kernels_lack_are_refused(name):
    x, w = torch.randn(9, 5, requires_grad=True), torch.randn(2, 5, 5, requires_grad=True)
    [grad] = torch.autograd.grad(CALLS[name](x, w).square().sum(), w, create_graph=True)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        grad.square().sum().backward()


def test_unchecked_indices_stay_inside_their_buffers():
    feat, wild = torch.ones(3, 2), torch.tensor([[0, 2**30], [-(2**30), 3]], dtype=torch.int32)
    assert pv_ops.weighted_gather(feat, wild, torch.ones(2, 2), check=False).tolist() == [[1, 1], [0, 0]]
    assert pv_ops.weighted_scatter(feat[:2], wild, torch.ones(2, 2), 3, check=False).sum() == 2
    assert pv_ops.table_conv(feat, torch.ones(2, 2, 1), wild, check=False).tolist() == [[2], [0]]
    assert pv_ops.linear(feat[:2], torch.ones(2, 16), torch.ones(2, 16), group=wild[:, 1], check=False).eq(3).all()
    assert pv_ops.gather_max(-feat, wild, check=False).eq(0).all()
    near = pv_ops.Neighbours(torch.zeros(3, 3), torch.zeros(2, 3), wild, check=False)
    sums = pv_ops.kernel_sum(leaf := feat.clone().requires_grad_(), near, torch.zeros(1, 3), 1.0)
    assert sums.tolist() == [[[1, 1]], [[0, 0]]]
    assert torch.autograd.grad(sums.sum(), leaf)[0].tolist() == [[1, 1], [0, 0], [0, 0]]
    voxels = pv_ops.cover(wild, 1, 2, check=False)
    assert voxels.keys.tolist() == [0, 3]
    assert pv_ops.kernel_map(voxels, pv_ops.Voxels(wild[0], voxels.rows), 1).tolist() == [[0], [-1]]


@pytest.mark.parametrize("name", sorted(CALLS.keys() - {"dropout"}))
def test_forward_mode_and_function_transforms(name):
    x, tangent, w = torch.randn(9, 5), torch.randn(9, 5), torch.randn(2, 5, 5)
    call = partial(CALLS[name], w=w)
    want = (torch.autograd.functional.jacobian(call, x) * tangent).sum((2, 3))
    with forward_ad.dual_level():
        torch.testing.assert_close(forward_ad.unpack_dual(call(forward_ad.make_dual(x, tangent))).tangent, want)
    torch.testing.assert_close(torch.func.jvp(call, (x,), (tangent,))[1], want)
    torch.testing.assert_close(torch.func.functionalize(call)(x), call(x))


def test_shapes_are_checked_even_without_check():
    for unit, batch in (torch.zeros(4, 3), torch.zeros(1)), (torch.zeros(4, 2), torch.zeros(4)):
        with pytest.raises(ValueError, match="must have shape"):
            pv_ops.voxel_grid(unit, 2, batch.long(), check=False)
        with pytest.raises(ValueError, match="must have shape"):
            pv_ops.to_unit_cube(unit, batch.long(), check=False)
