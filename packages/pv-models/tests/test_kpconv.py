"""KPConv, the PIDS operator and their networks."""

import json
from dataclasses import asdict

import pytest
import torch
from torch.testing import assert_close

from benchmarks.harness import check_close
from benchmarks.plain import unsettle
from benchmarks.plain.kernel_points import PlainPyramidal
from pv_models import create_model, optimize
from pv_models.descriptions import read_description
from pv_models.layers import Geometry
from pv_models.layers.kpconv import KPConv, kernel_points
from pv_models.layers.point_operator import PointOperator
from pv_models.profiling import profile
from pv_models.profiling.published import published_counts
from pv_ops.profiling import observing

PUBLISHED = ["kpconv.modelnet40", "kpconv.semantickitti_pids", "pids.modelnet40", "pids.semantickitti"]


def clouds(model, dtype=torch.float32):
    """Two crumpled sheets, dense enough to overflow the tables."""
    batch = torch.repeat_interleave(torch.tensor([500, 0, 200]))
    pos = (torch.rand(700, 3, dtype=dtype) - 0.5) * torch.tensor([20, 12, 3]) * model.config.cell
    return pos, pos[:, :0], batch


@pytest.mark.parametrize(
    ("name", "width", "trainable", "seen", "folded"),
    [
        ("pids.modelnet40_first", 1, 1_270_152, 1_244_840, 1_232_552),
        ("pids.modelnet40_second", 1, 1_271_944, 1_246_632, 1_234_344),
        ("pids.modelnet40", 1, 466_444, 448_788, 443_588),
        ("pids.modelnet40", 1.25, 639_892, 618_060, 611_632),
        ("pids.modelnet40", 2, 1_356_020, 1_320_708, 1_310_308),
        ("pids.semantickitti_first", 1, 1_003_739, 973_779, 959_979),
        ("pids.semantickitti_second", 1, 1_005_979, 976_019, 962_219),
        ("pids.semantickitti", 1, 407_491, 379_795, 371_523),
        ("pids.semantickitti", 1.25, 595_271, 561_083, 550_871),
        ("pids.semantickitti", 2, 1_432_083, 1_376_691, 1_360_147),
    ],
)
def test_pids_has_the_published_parameters(name, width, trainable, seen, folded):
    model = create_model(name, width=width)
    assert sum(p.numel() for p in model.parameters()) == trainable
    assert published_counts(model, torch.rand(1, 3))[:2] == (seen, folded)


@pytest.mark.parametrize(
    ("name", "trainable"),
    [("modelnet40", 6_143_688), ("semantickitti", 18_340_371), ("semantickitti_pids", pytest.approx(30.52e6, abs=5e3))],
)
def test_kpconv_has_the_published_parameters(name, trainable):
    with torch.device("meta"):
        assert sum(p.numel() for p in create_model(f"kpconv.{name}").parameters()) == trainable


def test_both_counts_of_multiply_adds_by_hand(tmp_path):
    stage = {"kernel": 5, "expansion": 2, "depth": 1, "width": 8, "order": 2}
    (path := tmp_path / "net.json").write_text(json.dumps({"stem": 4, "stages": [stage], "head": 10, "cell": 1}))
    model = create_model("pids.modelnet40", **read_description(path).settings)
    pos = torch.tensor([[0.5, 0, 0], [1.5, 0, 0], [9.5, 0, 0]])  # five pairs of neighbours
    linear = 3 * (4 * 8 + 2 * 5 * 5 + 8 * 8) + 8 * 10 + 10 * 40
    assert published_counts(model, pos).multiply_adds == linear
    stem, depthwise = 5 * 7 + 3 * 7 * 4, 5 * 5 * 8 + 3 * 5 * 8
    assert profile(optimize(model), pos, repeats=1).multiply_adds.sum() == linear + stem + depthwise


@pytest.mark.parametrize(("size", "edge"), [(5, (8 / 3) ** 0.5), (7, 2**0.5), (13, 1.0515), (15, 0.8901)])
def test_kernels_are_the_regular_solids(size, edge, monkeypatch):
    monkeypatch.setattr("pv_models.layers.kpconv.JITTER", 0)
    middle, shell = kernel_points(size).split([1, size - 1])
    assert not middle.any()
    assert_close(shell.norm(dim=1), torch.full((size - 1,), 0.66))
    assert_close(shell.mean(0), torch.zeros(3))
    assert torch.pdist(shell).min() == pytest.approx(0.66 * edge, rel=1e-3)


@pytest.mark.parametrize("name", PUBLISHED)
def test_inference_equals_plain(name):
    model = unsettle(create_model(name, width=0.25)).eval()
    args = clouds(model)
    with torch.no_grad():
        check_close(name, optimize(model)(*args), PlainPyramidal(model)(*args))


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_training_step_changes_both_alike(name):
    model = create_model(name, width=0.125).double()
    args, after = clouds(model, torch.float64), []
    for network in model, PlainPyramidal(model):
        network(*args).sin().mean().backward()
        torch.optim.SGD(network.parameters(), 0.1).step()
        after.append(network.eval()(*args))
    check_close(name, *after, 1e-8)


def test_the_pyramid_is_built_once():
    model, calls = create_model("pids.semantickitti", width=0.25), []
    with observing(lambda kind, run, args, kwargs: calls.append(run.__name__) or run(*args, **kwargs)):
        model(*clouds(model)).sum().backward()
    assert [calls.count(name) for name in ("grid_subsample", "radius_search", "knn")] == [5, 5 + 4, 4]


@pytest.mark.parametrize("layer", [KPConv, PointOperator])
def test_a_layer_sees_only_offsets_and_takes_a_target(layer):
    layer, pos, feat = layer(4, 6, radius=0.3).eval(), torch.rand(80, 3), torch.randn(80, 4)
    out = layer(pos, feat)
    assert_close(layer(pos + 3, feat), out, rtol=0, atol=1e-4)
    assert_close(layer(pos, feat, target=Geometry(pos[:9])), out[:9])


def test_drop_connect_skips_the_operator_point_by_point():
    layer, pos, feat = PointOperator(4, 4, drop_connect=0.25), torch.rand(2000, 3), torch.randn(2000, 4)
    assert (layer(pos, feat) == feat).all(1).float().mean() == pytest.approx(0.25, abs=0.04)
    assert not (layer.eval()(pos, feat) == feat).all(1).any()


def test_a_description_rebuilds_a_preset(tmp_path):
    config = create_model("pids.semantickitti_second").config
    text = json.dumps({key: asdict(config)[key] for key in ("stem", "stages", "decoder")})
    (path := tmp_path / "net.json").write_text(text, "utf-8-sig")
    wanted = create_model("pids.semantickitti_second", width=1.25).config
    assert create_model("pids.semantickitti", width=1.25, **read_description(path).settings).config == wanted
    assert create_model("pids.semantickitti", width=1.25, **json.loads(text)).config == wanted


STAGE = '{"kernel": 7, "expansion": 1, "depth": 1, "width": 8'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "net.json: is not the description"),
        ("[]", "Expected `object`"),
        ("{}", "sets nothing"),
        ('{"family": ["pids"]}', "its family is"),
        ('{"family": "pvcnn", "stages": []}', "the key 'stages'"),
        ('{"num_classes": 2}', "the key 'num_classes'"),
        ('{"stages": [], "stems": 8}', "the key 'stems'"),
        (f'{{"stages": [{STAGE}, "gate": 1}}]}}', "the key 'gate'"),
        ('{"stages": [{"kernel": 7}]}', "missing required field"),
        (f'{{"stages": [{STAGE}, "stride": 3}}]}}', "stride 1 or 2"),
        (f'{{"stages": [{STAGE}, "stride": 2}}]}}', "a step for each of the 1 strides"),
        (f'{{"stages": [{STAGE}, "order": 0}}], "decoder": []}}', "order must be 1 or 2"),
        (f'{{"stages": [{STAGE.replace("7", "9")}}}], "decoder": []}}', "5, 7, 13, 15 points"),
        ('{"stages": [{"kernel": 7, "expansion": 1, "depth": 1000000000, "width": 8}]}', "at most"),
    ],
)
def test_a_wrong_description_is_refused(text, cause, tmp_path):
    (path := tmp_path / "net.json").write_text(text)
    with pytest.raises(ValueError, match=cause):
        create_model("pids.semantickitti", **read_description(path).settings)
