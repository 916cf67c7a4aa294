import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from benchmarks.plain import PLAIN, channels_first
from pv_models import create_model, optimize
from pv_models.layers import EdgeConv, Geometry, SliceRNN, SpiderConv, XConv
from pv_models.layers.neighbours import nearest
from pv_models.networks.spidercnn import top_two
from pv_models.profiling import calibrating, profile

PARAMETERS = {
    "dgcnn.shapenet": 1_464_443,
    "dgcnn.s3dis": 985_677,
    "pointcnn.shapenet": 8_326_770,
    "pointcnn.s3dis": 11_592_141,
    "spidercnn.shapenet": 2_554_690,
    "rsnet.shapenet": 6_946_034,
    "rsnet.s3dis": 6_928_525,
    "unet3d.shapenet": 19_081_970,
    "unet3d.s3dis": 19_081_357,
}


def twins(name, dtype, width=0.0625, resolution=0.125, clouds=3, points=100):
    """Ours, plain and their arguments. Norms have the statistics of these, and scales of both signs."""
    family, preset = name.split(".")
    plain = PLAIN[family](preset, width, resolution).to(dtype).eval()
    model = create_model(name, width=width, resolution=resolution).to(dtype).eval()
    batch = torch.arange(clouds).repeat_interleave(points)
    pos = (torch.rand(len(batch), 3, dtype=dtype) - 0.5) * torch.tensor([0.2, 0.5, 0.3]) * (1 + batch[:, None] / 2)
    feat = torch.rand(len(batch), 3 if preset == "shapenet" else 6, dtype=dtype)
    args = pos, feat, batch, torch.arange(clouds) if preset == "shapenet" else None
    with calibrating(plain):
        for norm in plain.modules():
            if isinstance(norm, nn.modules.batchnorm._BatchNorm):
                norm.weight.uniform_(0.5, 1.5)[::3].neg_()
                norm.bias.normal_(0, 0.3)
        plain.flat(*args)
    model.load_state_dict(plain.convert(plain.state_dict(), model))
    return model, plain, args


def assert_near(got, want, tolerance):
    torch.testing.assert_close(got, want, rtol=0, atol=tolerance * want.abs().max().item())


def line(*xs):
    return torch.tensor([[x, 0.0, 0.0] for x in xs])


@torch.no_grad()
def without_norm(layer, weight):
    layer.weight.copy_(torch.tensor(weight)[:, None])
    layer.bias.zero_()
    layer.norm = None


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameter_counts(name):
    family, preset = name.split(".")
    with torch.device("meta"):
        for network in create_model(name), PLAIN[family](preset):
            assert sum(p.numel() for p in network.parameters()) == PARAMETERS[name]


@pytest.mark.parametrize("name", PARAMETERS)
def test_logits_equal_plain(name, monkeypatch):
    model, plain, args = twins(name, torch.float32)
    with torch.no_grad():
        want, fast = plain.flat(*args), optimize(model)
        assert_near(model(*args), want, 1e-4)
    assert not any(isinstance(layer, nn.BatchNorm1d) for layer in fast.modules())
    assert_near(fast(*args), want, 1e-4)
    rounded = (optimize(model, "bfloat16")(*args) - want).abs().median() / want.abs().max()
    assert 1e-5 < rounded < 0.1  # up to 0.04, where rounding changes DGCNN's graphs
    monkeypatch.setattr("pv_models.layers.pieces.PIECE_FLOATS", 8000)
    assert_near(fast(*args), want, 1e-4)


@pytest.mark.parametrize(("name", "training"), [(name, "shapenet" in name) for name in PARAMETERS])
def test_gradients_and_statistics_equal_plain(name, training):
    model, plain, args = twins(name, torch.float64)
    up, logits = torch.randn(len(args[0]), model.config.num_classes), []
    for network, run in (model, model), (plain, plain.flat):
        for layer in network.modules():
            layer.training = training and not isinstance(layer, nn.Dropout)
        logits.append(run(*args))
        (logits[-1] * up).sum().backward()
    assert_near(*logits, 1e-9)
    want = plain.convert(plain.state_dict() | {k: v.grad for k, v in plain.named_parameters()}, model)
    got = model.state_dict() | {k: v.grad for k, v in model.named_parameters()}
    torch.testing.assert_close(dict(got), want, rtol=1e-6, atol=1e-6)


def test_pointcnn_equals_plain_where_every_level_is_sampled():
    model, plain, args = twins("pointcnn.shapenet", torch.float64, clouds=1, points=800)
    assert_near(optimize(model)(*args), plain.flat(*args), 1e-9)


@pytest.mark.parametrize("side", [1, 5, 27])
def test_unet_takes_any_resolution(side):
    model, plain, args = twins("unet3d.s3dis", torch.float32, resolution=(side + 0.5) / 96)
    assert_near(optimize(model)(*args), plain.flat(*args), 1e-4)


@pytest.mark.parametrize(("name", "read"), [("dgcnn.s3dis", 11), ("pointcnn.s3dis", 11), ("pointcnn.s3dis", 3)])
def test_only_the_six_channels_of_rooms_are_special(name, read):
    channels = max(read, 6)
    feat = torch.rand(50, channels, requires_grad=True)
    create_model(name, width=0.125, in_channels=channels).eval()(torch.rand(50, 3), feat).sum().backward()
    assert feat.grad.any(0).tolist() == [channel < read for channel in range(channels)]


@pytest.mark.parametrize("name", ["dgcnn.shapenet", "pointcnn.shapenet", "spidercnn.shapenet"])
def test_profile_finds_each_kind_of_work(name):
    model, plain, (pos, feat, batch, category) = twins(name, torch.float32, clouds=2)
    dense = channels_first(torch.cat([pos, feat], 1), 2)
    ours, theirs = (
        profile(optimize(model), pos, feat, batch, category, repeats=1),
        profile(plain, dense, category, repeats=1),
    )
    kinds = ["irregular_ms", "computation_ms", "dynamic_ms"]
    assert theirs[kinds].any().tolist() == [True] * 3
    assert ours[kinds].any().tolist() == [True, True, name != "dgcnn.shapenet"]


def test_edgeconv_by_hand():
    layer, feat = EdgeConv(1, [1], k=2), torch.tensor([[1.0], [2.0], [6.0]])
    without_norm(layer.mlp[0], [1.0, -10.0])  # f_i - 10 (f_j - f_i)
    pos = line(0, 5, 1)
    assert layer(pos, feat).flatten().tolist() == [1, 12, 46]
    assert layer(pos, feat, space=pos).flatten().tolist() == [1, 2, 56]


def test_spiderconv_by_hand():
    layer = SpiderConv(1, 1, k=2, polynomials=1)
    without_norm(layer.mix, [1.0, 10.0])  # the point itself, then its neighbour
    with torch.no_grad():
        layer.taylor.weight.zero_()[0, 9] = 1  # 9 + x^3
        layer.taylor.bias.fill_(9)
    assert layer(line(0, 2), torch.tensor([[1.0], [3.0]])).flatten().tolist() == [9 + 10 * 3 * 17, 27 + 10 * 1 * 1]


def test_xconv_by_hand():
    layer = XConv(1, 1, k=2, dilation=2, lifted=1).eval()
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.zero_()
        layer.transform[2].norm.bias.copy_(torch.tensor([1.0, 2.0, 0.0, 3.0]))  # X, by rows
        layer.depthwise[1].copy_(torch.tensor([1.0, 100.0]).view(2, 1, 1))
        layer.pointwise.weight.fill_(1)
    layer.pointwise.norm = nn.Identity()
    # The first and third nearest have the features 1 and 5, which X turns into 11 and 15.
    out = layer(line(1, 2, 3), torch.tensor([[1.0], [9.0], [5.0]]), target=Geometry(line(0)))
    assert out.tolist() == [[1511]]


def test_xconv_refuses_a_target_in_an_empty_cloud():
    with pytest.raises(ValueError, match="none to convolve"):
        XConv(1, 1)(line(0), torch.ones(1, 1), torch.tensor([1]), target=Geometry(line(0, 1), torch.tensor([0, 1])))


def test_a_slice_is_seen_by_its_maximum():
    layer, pos = SliceRNN(2, [3], thickness=1.0), line(0, 0.5, 2.5)
    x, y = (layer(pos, torch.tensor(feat)) for feat in ([[1.0, 7], [4, 2], [3, 3]], [[4.0, 7], [0, 0], [3, 3]]))
    assert torch.equal(x, y)
    assert torch.equal(x[0], x[1])
    assert not torch.equal(x[0], x[2])


@pytest.mark.parametrize("extent", [82.0, 1e30])
def test_rsnet_refuses_a_large_extent(extent):
    with pytest.raises(ValueError, match=r"4,096 slices of 0\.02 span only 81\.92"):
        create_model("rsnet.s3dis", width=0.125)(line(0, extent), torch.rand(2, 6))


def test_a_small_cloud_repeats_its_nearest_point():
    pos, batch = line(0, 1, 3, 9), torch.tensor([0, 0, 0, 2])
    assert nearest(pos, batch, pos, batch, 3, 2).tolist() == [[0, 2, 0], [1, 2, 1], [2, 0, 2], [3, 3, 3]]


@given(st.lists(st.lists(st.integers(0, 3), max_size=4), max_size=3), st.integers(0, 3))
def test_top_two_counts_ties_twice(clouds, last):
    clouds = [*clouds, [last]]
    feat = torch.tensor([[float(value)] for cloud in clouds for value in cloud])
    batch = torch.tensor([number for number, cloud in enumerate(clouds) for _ in cloud])
    want = [sorted([*cloud, 0, 0], reverse=True)[:2] for cloud in clouds]
    assert top_two(feat, Geometry(feat.expand(-1, 3), batch)).tolist() == want
