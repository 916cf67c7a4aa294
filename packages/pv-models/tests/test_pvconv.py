"""The sparse layer against the dense one."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.plain import PlainPVConv, channels_first, unsettle
from pv_models import optimize
from pv_models.authors import convert
from pv_models.layers import Geometry, PVConv

options = st.fixed_dictionaries(
    {
        "resolution": st.integers(1, 9),
        "se": st.booleans(),
        "normalize": st.booleans(),
        "depth": st.integers(1, 3),
        "kernel_size": st.sampled_from([1, 3, 5]),
        "devoxelize": st.sampled_from(["trilinear", "nearest"]),
    }
)


def points(clouds, size):
    """Thin sheets, which leave most of a grid empty, with some points on its faces and past its corners."""
    pos = torch.randn(clouds, size, 3) * torch.tensor([0.3, 0.1, 0.02])
    pos[:, :8] = torch.cat([torch.eye(3), -torch.eye(3), torch.full((1, 3), 1.1), torch.full((1, 3), -1.1)])
    return pos.flatten(0, 1), torch.arange(clouds).repeat_interleave(size)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
@given(options=options)
def test_outputs_gradients_and_statistics_equal_dense(options, training, dtype, tolerance):
    torch.manual_seed(0)
    dense = unsettle(PlainPVConv(3, 16, **options)).to(dtype).train(training)
    layer = PVConv(3, 16, **options).to(dtype).train(training)
    layer.load_state_dict(convert(dense.state_dict(), layer))
    pos, batch = points(3, 30)
    pos, feat, up = (
        pos.to(dtype),
        torch.randn(90, 3).to(dtype).requires_grad_(),
        torch.randn(90, 16).to(dtype),
    )

    out = layer(pos, feat, batch)
    out.backward(up)
    got = {"out": out, "feat": feat.grad.clone()} | {k: v.grad for k, v in layer.named_parameters()}
    feat.grad = None
    out = dense(channels_first(feat, 3), channels_first(pos, 3)).mT.flatten(0, 1)
    out.backward(up)
    grads = convert(dense.state_dict() | {k: v.grad for k, v in dense.named_parameters()}, layer)
    want = {"out": out, "feat": feat.grad} | grads

    largest = max(grad.abs().max().item() for grad in got.values())
    for key, value in (got | dict(layer.named_buffers())).items():
        # In training, batch norm cancels the bias before it, whose gradient is then only rounding.
        scale = largest if key.endswith("bias") else max(want[key].abs().max().item(), 1)
        torch.testing.assert_close(value, want[key], rtol=0, atol=tolerance * scale, msg=f"{key} differs")


@given(options, st.lists(st.integers(0, 40), min_size=1, max_size=4))
def test_a_cloud_is_the_same_alone_in_a_ragged_batch_and_optimized(options, sizes):
    layer = unsettle(PVConv(2, 9, **options)).eval()
    pos, feat = torch.randn(sum(sizes), 3), torch.randn(sum(sizes), 2)
    batch = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    alone = torch.cat([layer(p, f) for p, f in zip(pos.split(sizes), feat.split(sizes), strict=True)])
    torch.testing.assert_close(layer(pos, feat, batch), alone)
    torch.testing.assert_close(optimize(layer)(pos, feat, batch), alone)


def test_layers_share_one_geometry():
    pos, batch = points(2, 50)
    feat, geometry = torch.randn(100, 4), Geometry(pos, batch)
    for options in {}, {"se": True}, {"depth": 3}, {"normalize": False}, {"devoxelize": "nearest"}:
        for layer in PVConv(4, 8, 8, **options).eval(), PVConv(4, 8, 8, **options):
            assert layer(pos, feat, geometry=geometry).equal(layer(pos, feat, batch))


def test_training_may_follow_inference_mode():
    layer, pos = PVConv(3, 8, 11, se=True), torch.randn(20, 3)
    with torch.inference_mode():
        layer.eval()(pos, pos)
    layer.train()(pos, pos).square().sum().backward()
    assert layer.voxel[0].weight.grad.any()


def test_trains_under_autocast_inside_another_network():
    stem, layer, pos = torch.nn.Linear(3, 4), PVConv(4, 8, 8, se=True), torch.randn(200, 3)
    want = layer(pos, stem(pos))
    with torch.autocast("cpu", torch.bfloat16):
        got = layer(pos, stem(pos))
    got.square().sum().backward()
    torch.testing.assert_close(got.float(), want, rtol=0, atol=0.1)
    assert stem.weight.grad.any()


@pytest.mark.parametrize("options", [{"resolution": 0}, {"kernel_size": 2}, {"depth": 0}, {"devoxelize": "cubic"}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        PVConv(3, 8, **options)


def test_squeeze_excitation_counts_a_large_grid_in_half_precision():
    layer, pos, feat = PVConv(4, 16, 48, se=True).eval(), torch.rand(500, 3), torch.rand(500, 4)
    want = layer(pos, feat)
    with torch.autocast("cpu", torch.half):
        torch.testing.assert_close(layer(pos, feat).float(), want, rtol=0, atol=0.01)
    torch.testing.assert_close(layer.half()(pos, feat.half()).float(), want, rtol=0, atol=0.01)
