"""The networks that PVCNN's authors released, against their counts and against plain ones."""

import pytest
import torch

from benchmarks.harness import check_close
from benchmarks.inputs import calibrated_twins, real_batch, twins
from benchmarks.plain import PLAIN, unsettle
from benchmarks.suite.networks import check
from pv_models import ModelFileError, create_model, load_model, optimize

PARAMETERS = {  # at widths 1, 0.5, 0.25 and 0.125
    "pvcnn.shapenet": (4_200_434, 1_058_578, 268_898, 69_370),
    "pointnet.shapenet": (2_519_858, 635_314, 161_522, 41_746),
    "pointnet2.shapenet_ssg": (1_409_202, 357_490, 91_986, 24_322),
    "pointnet2.shapenet": (1_757_726, 446_120, 114_893, 30_398),
    "pvcnn.s3dis": (2_572_493, 650_349, 166_205, 43_365),
    "pvcnn2.s3dis": (13_709_837, 3_436_429, 863_597, 218_141),
    "pointnet.s3dis": (1_174_669, 296_525, 75_565, 19_613),
    "frustum-pointnet.kitti": (1_641_472, 419_360, 109_360, 29_624),
    "frustum-pointnet2.kitti": (1_902_368, 487_088, 127_544, 34_796),
    "frustum-pvcnn.kitti": (3_358_336, 850_784, 218_320, 57_416),
}
every = pytest.mark.parametrize("name", PARAMETERS)


def count(name, **changes):
    with torch.device("meta"):
        models = (create_model(name, width=width, resolution=0.5, **changes) for width in (1, 0.5, 0.25, 0.125))
        return tuple(sum(p.numel() for p in model.parameters()) for model in models)


def inputs(model, name, clouds=2):
    """Clouds with as many points as the first level has centres, or more."""
    points = 1100 if name.startswith("pvcnn2") else 600
    category = torch.arange(clouds) if model.config.categories else None
    pos, feat = torch.randn(clouds * points, 3) / 3, torch.randn(clouds * points, model.config.in_channels)
    return pos, feat, torch.arange(len(pos)) // points, category


@every
def test_parameter_counts(name):
    assert count(name) == PARAMETERS[name]


@every
def test_real_clouds_give_what_plain_gives(name, real_data):
    shape = 3, 1024 + 1024 * name.endswith("s3dis")
    model, plain = calibrated_twins(name, 0.125, 0.5, shape)
    args = real_batch(model, name, *shape)
    with torch.no_grad():
        check(name, {"pv3d": optimize(model)(*args), "plain": plain.flat(*args)})


@every
def test_training_equals_plain(name):
    model, plain = (network.double().train() for network in twins(name, 0.0625 + 0.0625 * ("pvcnn" in name), 0.25))
    pos, feat, *rest = inputs(model, name, 3)
    outs = []
    for network, run in (model, model), (plain, plain.flat):
        for layer in network.modules():
            if isinstance(layer, torch.nn.Dropout):
                layer.eval()
        out = run(pos.double(), feat.double(), *rest)
        outs.append(out := tuple(out) if isinstance(out, tuple) else (out,))
        sum((part * torch.arange(part.numel()).view_as(part).sin()).sum() for part in out).backward()
    check_close(name, *outs, 1e-9)
    want = plain.convert(plain.state_dict() | {k: v.grad for k, v in plain.named_parameters()}, model)
    got = model.state_dict() | {k: v.grad for k, v in model.named_parameters()}
    torch.testing.assert_close(dict(got), want, rtol=1e-6, atol=1e-6)


@every
def test_checkpoints_load(name, tmp_path):
    _, plain = twins(name, 0.125, 0.25)
    torch.save({"model": torch.nn.DataParallel(plain).state_dict()}, path := tmp_path / "best.pth.tar")
    model = load_model(path, arch=name, width=0.125, resolution=0.25)
    args = inputs(model, name)
    with torch.no_grad():
        check_close(name, model(*args), plain.flat(*args))
    with pytest.raises(ModelFileError, match="has no tensor"):
        load_model(path, arch="pvcnn2.s3dis" if name == "pvcnn.s3dis" else "pvcnn.s3dis", width=0.125)


def test_pointnet_with_transforms(tmp_path):
    assert count("pointnet.shapenet", transforms=True) == (8_342_395, 3_295_739, 2_030_395, 1_712_219)
    plain = unsettle(PLAIN["pointnet"]("shapenet", 0.125, transforms=True)).eval()
    torch.save({"model": plain.state_dict()}, tmp_path / "c")
    model = load_model(tmp_path / "c", arch="pointnet.shapenet", width=0.125, transforms=True)
    args = inputs(model, "pointnet.shapenet")
    check_close("pointnet", optimize(model)(*args), plain.flat(*args))


def test_a_network_that_they_did_not_release_is_refused(tmp_path):
    torch.save({"model": {}}, tmp_path / "c")
    with pytest.raises(ModelFileError, match="released no DGCNN"):
        load_model(tmp_path / "c", arch="dgcnn.shapenet")
