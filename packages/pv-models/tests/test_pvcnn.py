import pytest
import torch
import torch.nn.functional as F

from benchmarks.inputs import real_blocks, twins
from benchmarks.plain import unsettle
from pv_models import create_model, optimize


def inputs(model, pos, clouds=1):
    batch = torch.arange(clouds).repeat_interleave(len(pos) // clouds)
    category = torch.arange(clouds) + 3 if model.config.categories else None
    return pos, torch.randn(len(pos), model.config.in_channels).to(pos), batch, category


def assert_near(got, want, tolerance):
    torch.testing.assert_close(got, want, rtol=0, atol=tolerance * want.abs().max().item())


@pytest.mark.parametrize("preset", ["s3dis", "shapenet"])
@pytest.mark.parametrize(("width", "resolution"), [(1, 1), (0.3, 0.75)])
def test_logits_equal_plain(preset, width, resolution):
    model, plain = twins(f"pvcnn.{preset}", width, resolution)
    pos = F.normalize(torch.randn(1000, 3)) * torch.rand(1000, 1).mul(2).clamp(max=1)
    pos[:6] = torch.cat([torch.eye(3), -torch.eye(3)]) * 1.1  # on the faces of the grid
    args = inputs(model, pos, 2)
    want = plain.flat(*args)
    assert_near(model(*args), want, 1e-4)
    assert_near(optimize(model)(*args), want, 1e-4)
    assert_near(optimize(model, "bfloat16")(*args), want, 3e-2)


@pytest.mark.parametrize("preset", ["s3dis", "shapenet"])
def test_logits_equal_plain_on_real_blocks(real_data, preset):
    model, plain = twins(f"pvcnn.{preset}", 0.25)
    args = inputs(model, real_blocks(real_data, 4, 4096), 4)
    assert_near(optimize(model)(*args), plain.flat(*args), 1e-4)


def test_optimize_leaves_the_original_and_is_for_inference_only():
    model = create_model("pvcnn.s3dis", width=0.125)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    fast, args = optimize(model), inputs(model, torch.rand(50, 3))
    assert model.training
    torch.testing.assert_close(dict(model.state_dict()), before)
    assert not fast(*args).requires_grad
    assert optimize(fast).train()(*args).equal(fast(*args))
    with pytest.raises(RuntimeError, match="Unexpected key"):
        fast.load_state_dict(model.state_dict())


def test_optimize_respects_shared_and_parametrized_weights():
    model = unsettle(create_model("pvcnn.s3dis", width=0.125)).eval()
    model.convs[2].point.weight = model.convs[1].point.weight
    torch.nn.utils.parametrizations.weight_norm(model.convs[0].voxel[0])
    args = inputs(model, torch.rand(50, 3))
    assert_near(optimize(model)(*args), model(*args), 1e-5)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"try pvcnn\.s3dis"):
        create_model("pvcnn.s3d")
    with pytest.raises(ValueError, match="must be positive"):
        create_model("pvcnn.s3dis", width=0)
    for change in {"head": (8,)}, {"num_classes": 0}:
        with pytest.raises(ValueError, match=next(iter(change))):
            create_model("pvcnn.s3dis", **change)
    model, pos = create_model("pvcnn.shapenet", width=0.125), torch.rand(5, 3)
    with pytest.raises(ValueError, match="without the coordinates"):
        model(pos, torch.rand(5, 6))
    with pytest.raises(ValueError, match="NaN"):
        model(pos, pos * torch.nan)
    for category in None, 3, torch.tensor([1.0]), torch.tensor([16]), torch.tensor([1, 2]):
        with pytest.raises(ValueError, match="needs category"):
            model(pos, pos, category=category)


@pytest.mark.parametrize("name", ["pvcnn.s3dis", "pvcnn.shapenet", "pvcnn.scan"])
@pytest.mark.parametrize("changes", [{}, {"point": ()}])
def test_an_optimized_network_gives_the_same_in_pieces(name, changes, monkeypatch):
    model = unsettle(create_model(name, width=0.25, resolution=0.25, **changes)).eval()
    sizes = torch.tensor([0, 130, 0, 10, 20, 1, 45, 0, 41, 3])  # around a piece of 41 rows
    pos, batch = torch.rand(250, 3), torch.repeat_interleave(sizes)
    args = pos, torch.rand(250, model.config.in_channels), batch, torch.arange(10) if model.config.categories else None
    monkeypatch.setattr("pv_models.layers.pieces.PIECE_FLOATS", 40 * (sum(model.config.point) + model.config.head[0]))
    fast, rows = optimize(model), []
    fast.logits.register_forward_hook(lambda _, __, out: rows.append(len(out)))
    assert_near(fast(*args), model(*args), 1e-5)
    assert (max(rows), sum(rows)) == (41, 250)


def test_a_compiled_network_trains_as_the_original():
    model = create_model("pvcnn.s3dis", width=0.125, resolution=0.25, convs=((64, 32),), dropout=(0.0, 0.0))
    pos, feat, batch = torch.rand(200, 3), torch.rand(200, 6), torch.arange(200) // 50
    results = []
    for network in model, torch.compile(model, backend="aot_eager"):
        logits = network(pos, feat, batch)
        results.append([logits, *torch.autograd.grad(logits.square().mean(), list(model.parameters()))])
    torch.testing.assert_close(*results)


def test_a_kept_graph_gives_its_gradient_twice():
    model = create_model("pvcnn.scan")
    loss = model(torch.rand(99, 3), torch.rand(99, 11)).square().mean()
    first, second = (torch.autograd.grad(loss, list(model.parameters()), retain_graph=True) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
