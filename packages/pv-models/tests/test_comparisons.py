"""SalsaNext, SO-Net, and the classifiers of PointNet and DGCNN."""

import math
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from benchmarks.harness import check_close
from benchmarks.inputs import real_sweeps
from benchmarks.plain import PLAIN
from pv_models import create_model, optimize
from pv_models.layers import Geometry
from pv_models.layers.image import ChannelDropout
from pv_models.layers.range_image import RangeImage, project, vote
from pv_models.layers.som import fit_map, spread
from pv_models.profiling import calibrating

PARAMETERS = {
    "pointnet.modelnet40": 3_480_049,
    "dgcnn.modelnet40": 1_809_576,
    "sonet.modelnet40": 2_482_344,
    "salsanext.semantickitti": 6_711_539,
}
SALSANEXT = "salsanext.semantickitti"


def count(network):
    return sum(parameter.numel() for parameter in network.parameters())


def twins(name, dtype, resolution=0.09, args=None):
    """Ours, plain and their arguments. Norms have the statistics of these, and scales of both signs."""
    family, preset = name.split(".")
    plain = PLAIN[family](preset, 0.125, resolution).to(dtype).eval()
    model = create_model(name, width=0.125, resolution=resolution).to(dtype).eval()
    batch = torch.arange(2).repeat_interleave(900) if name == SALSANEXT else torch.arange(4).repeat_interleave(80)
    extent = torch.tensor([9.0, 9.0, 3.0]) if name == SALSANEXT else 0.5 + torch.rand(4, 3)[batch]
    pos = (torch.rand(len(batch), 3, dtype=dtype) - torch.tensor([0.5, 0.5, 0.8])) * extent
    args = args or (pos, torch.rand(len(batch), 1, dtype=dtype), batch)
    norms = [layer for layer in plain.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    with calibrating(plain):
        for norm in norms:
            norm.weight.uniform_(0.5, 1.5)[::3].neg_()
            norm.bias.normal_(0, 0.3)
        plain.flat(*args)
    for norm in norms:
        norm.running_var += 0.01  # over four clouds some are near 0, and would magnify rounding
    model.load_state_dict(plain.convert(plain.state_dict(), model))
    return model, plain, args


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameter_counts(name):
    family, preset = name.split(".")
    with torch.device("meta"):
        assert count(create_model(name)) == count(PLAIN[family](preset)) == PARAMETERS[name]


def test_salsanext_has_the_published_count_with_a_class_for_unlabelled_points():
    with torch.device("meta"):
        assert count(create_model(SALSANEXT, num_classes=20)) == 6_711_572


@pytest.mark.parametrize("name", PARAMETERS)
def test_logits_equal_plain(name, monkeypatch):
    model, plain, args = twins(name, torch.float32)
    with torch.no_grad():
        want, fast = plain.flat(*args), optimize(model)
        check_close(name, [model(*args), fast(*args)], [want] * 2)
    assert not any(isinstance(layer, nn.BatchNorm1d) for layer in fast.modules())
    assert 1e-5 < (optimize(model, "bfloat16")(*args) - want).abs().median() / want.abs().max() < 0.2
    monkeypatch.setattr("pv_models.layers.pieces.PIECE_FLOATS", 4000)
    check_close(name, fast(*args), want)


@pytest.mark.parametrize("name", PARAMETERS)
def test_training_gradients_and_statistics_equal_plain(name):
    model, plain, args = twins(name, torch.float64)
    logits = []
    for network, run in (model, model), (plain, plain.flat):
        for layer in network.modules():
            layer.training = not isinstance(layer, nn.Dropout | nn.Dropout2d)
        logits.append(run(*args))
        logits[-1].mul(7).sin().sum().backward()
    check_close(name, *logits, 1e-9)
    want = plain.convert(plain.state_dict() | {k: v.grad for k, v in plain.named_parameters()}, model)
    got = model.state_dict() | {k: v.grad for k, v in model.named_parameters()}
    torch.testing.assert_close(dict(got), want, rtol=1e-6, atol=1e-6)


def test_salsanext_equals_plain_on_a_real_scan(real_data):
    pos, feat = (rows[::3].double() for rows in real_sweeps(real_data, 1, 120_000))
    model, plain, args = twins(SALSANEXT, torch.float64, 0.25, (pos, feat, torch.zeros(len(pos), dtype=torch.int64)))
    with torch.no_grad():
        check_close(SALSANEXT, optimize(model)(*args), plain.flat(*args), 1e-9)


@pytest.mark.parametrize(("image", "width"), [((1, 1), 0.01), ((3, 7), 0.1), ((17, 2), 0.07)])
def test_salsanext_takes_any_size(image, width):
    assert create_model(SALSANEXT, width=width, image=image).eval()(torch.randn(9, 3), torch.rand(9, 1)).shape == (
        9,
        19,
    )


def test_pointnets_transforms_start_as_the_identity():
    model, pos = create_model("pointnet.modelnet40", width=0.125).eval(), torch.rand(9, 3)
    assert torch.equal(model.transforms[0](pos, Geometry(pos)), pos)


def test_a_classifier_is_not_replayed_as_a_graph():
    """Graphs give a row for each point."""
    assert optimize(create_model("pointnet.modelnet40", width=0.125, transforms=False)).graphs is None


def test_dropout_takes_whole_channels_of_each_image():
    out = ChannelDropout(0.5)(torch.ones(2, 3, 4, 40)).flatten(1, 2)
    assert torch.equal(out.amin(1), out.amax(1))
    assert set(out.flatten().tolist()) == {0, 2}
    assert not torch.equal(out[0], out[1])


def test_projection_by_hand():
    # Rows part at 0 degrees. Columns are the quadrants: back left, front left, front right, back right.
    pos = [[3, 4, -1], [2, 2, -1], [-2, 1, 2], [0.1, -0.1, -9], [-1, -1, 50], [2, 2, -1], [2, 2, -1], [0, 0, 0]]
    geometry = Geometry(torch.tensor(pos), torch.tensor([0, 0, 0, 0, 0, 0, 2, 2]))
    image = project(geometry, 2, 4, (-45.0, 45.0))
    assert image.pixel.tolist() == [5, 5, 0, 6, 3, 5, 16 + 5, 16 + 6]
    assert image.shown.flatten(1).tolist() == [[2, -1, -1, 4, -1, 1, 3, -1], [-1] * 8, [-1] * 5 + [6, 7, -1]]
    assert image.distance[[1, 2, 7]].tolist() == [3, 3, 0]


def voted(ranges, labels, hidden=()):
    """The pixels chosen for a point in each pixel of range above 0, and then for the hidden (pixel, range)."""
    ranges = torch.tensor(ranges, dtype=torch.float64)
    points = [(pixel, depth) for pixel, depth in enumerate(ranges.flatten().tolist()) if depth] + list(hidden)
    shown = ((ranges > 0).flatten().cumsum(0) - 1).view_as(ranges).where(ranges > 0, -1)[None]
    pixel, distance = (torch.tensor(column) for column in zip(*points, strict=True))
    chosen = vote(Geometry(torch.zeros(len(pixel), 3)), RangeImage(distance, pixel, shown), torch.tensor(labels))
    return points, chosen.tolist()


def test_the_vote_by_hand():
    # A pole at 5 m stands before a wall at 10 m. It keeps its label, and the point behind it takes the wall's.
    _, chosen = voted([[10.3, 10.2, 5, 10.1, 0]], [7, 7, 3, 7, 3], hidden=[(2, 10.0)])
    assert chosen == [0, 1, 2, 3, 3]
    # Of two votes, the lower label wins. 1.1 m counts as 1.1 * (1 - 0.098) beside a pixel, and is too far two away.
    assert voted([[10, 11.1]], [4, 2])[1] == [1, 1]
    assert voted([[10, 0, 11.1]], [4, 0, 2])[1] == [0, 2]


@given(st.integers(1, 6), st.integers(1, 7), st.randoms(use_true_random=False))
def test_the_vote_equals_brute_force(height, width, random):
    ranges = [[random.choice([0, 1, 1, 1]) * random.randint(16, 28) / 4 for _ in range(width)] for _ in range(height)]
    ranges[0][0], labels = 4.0, [random.randint(0, 2) for _ in range(height * width)]
    points, chosen = voted(ranges, labels, hidden=[(0, 6.0)])
    total = sum(math.exp(-step * step / 2) for step in range(-2, 3)) ** 2
    for (pixel, depth), choice in zip(points, chosen, strict=True):
        row, column = divmod(pixel, width)
        others = sorted(
            (abs(other - depth) * (1 - math.exp(-((y - row) ** 2 + (x - column) ** 2) / 2) / total), y * width + x)
            for y, line in enumerate(ranges)
            for x, other in enumerate(line)
            if other and 0 < max(abs(y - row), abs(x - column)) <= 2
        )
        votes = Counter([labels[pixel], *(labels[voter] for gap, voter in others[:4] if gap <= 1)])
        assert labels[choice] == max(sorted(votes), key=votes.get)


def test_only_evaluation_votes():
    model, _, (pos, feat, batch) = twins(SALSANEXT, torch.float32)
    without = create_model(SALSANEXT, width=0.125, resolution=0.09, vote=False).eval()
    without.load_state_dict(model.state_dict())
    own = without(pos, feat, batch)
    assert not torch.equal(model(pos, feat, batch).argmax(1), own.argmax(1))
    fast = optimize(model)
    assert torch.equal(fast(pos, feat, batch), fast.train()(pos, feat, batch))
    model.training = True  # its layers stay in eval mode
    assert torch.equal(model(pos, feat, batch), own)


def test_a_step_of_the_map_by_hand():
    start = torch.tensor([[0.0, 0, 0], [0, 4, 0], [4, 0, 0], [4, 4, 0]])
    pos, batch = torch.tensor([[1.0, 0, 1], [1, 0, -1], [4, 4, 2]]), torch.tensor([0, 0, 2])
    for divisor in 1, 2:
        near = math.exp(-1 / (2 * math.pi * (0.4 / divisor) ** 2))
        pull = 0.5 / divisor * torch.tensor([1, near, near, near**2])[:, None]
        want = [start.lerp(torch.tensor([1.0, 0, 0]), pull), start, start.lerp(pos[2], pull.flip(0))]
        torch.testing.assert_close(fit_map(Geometry(pos, batch), start, [divisor]).pos, torch.cat(want))


def test_a_map_spreads_over_its_cloud_whatever_the_batch():
    flat, other = (torch.rand(2000, 3) * 2 - 1) * torch.tensor([0.7, 0.7, 0]), torch.randn(333, 3)
    nodes = fit_map(Geometry(flat), spread(8)).pos
    assert nodes[:, 2].abs().max() < 1e-3
    assert torch.cdist(flat, nodes).amin(1).mean() < 0.08  # 0.067 from the best square grid
    both = Geometry(torch.cat([other, flat]), torch.tensor([0] * 333 + [1] * 2000))
    assert torch.equal(fit_map(both, spread(8)).pos[64:], nodes)


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        (SALSANEXT, {"resolution": 3}, "1,048,576 pixels, not 192 x 6,144"),
        (SALSANEXT, {"view": (3.0, -25.0)}, "rising elevations"),
        (SALSANEXT, {"up": (8,)}, "one block more"),
        (SALSANEXT, {"context": (8,) * 17}, "at most 16"),
        ("sonet.modelnet40", {"side": 17}, "side must be 1 to 16"),
        ("sonet.modelnet40", {"side": 2}, "the map's 4 nodes"),
        ("sonet.modelnet40", {"point": (8,)}, "two layers"),
        ("dgcnn.modelnet40", {"slope": 2.0}, "slope"),
    ],
)
def test_wrong_settings_are_refused(name, changes, cause):
    with pytest.raises(ValueError, match=cause):
        create_model(name, **changes)
