import os
import sys
import types

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.inputs import twins
from pv_data import LabelClass, Preparation
from pv_models import ModelFileError, checkpoint, create_model, load_model, optimize, save_model
from pv_models.layers import Ball
from pv_models.networks.pointnet2 import Level
from pv_models.task import Task


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    save_model(create_model("pvcnn.scan", width=0.1), path)
    return path


def test_round_trip(tmp_path):
    model = create_model("pvcnn.scan", width=0.5, resolution=0.5, in_channels=7, num_classes=2, depth=3)
    model.task = Task((LabelClass("sol é", (2,)), LabelClass('"x"', (65, 3))), Preparation(12.5, ()))
    pos, feat = torch.rand(100, 3), torch.rand(100, 7)
    model(pos, feat)  # moves the running statistics
    for _ in range(2):
        save_model(model, tmp_path / "model.safetensors")
    loaded = load_model(str(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"")  # the model must not lean on its file
    assert (loaded.config, loaded.task) == (model.config, model.task)
    assert loaded(pos, feat).equal(model.eval()(pos, feat))
    assert all(p.requires_grad for p in loaded.parameters())


def test_only_whole_models_are_saved(tmp_path):
    model = create_model("pvcnn.scan", width=0.1)
    with pytest.raises(ValueError, match="save the original"):
        save_model(optimize(model), tmp_path / "m")
    model.logits.bias.data[0] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        save_model(model, tmp_path / "m")
    assert not list(tmp_path.iterdir())


@given(st.floats(0, 0.999), st.booleans())
def test_damage_is_noticed(saved, where, cut):
    data = bytearray(saved.read_bytes())
    at = int(where * len(data))
    data[at] ^= 1
    damaged = saved.with_name("damaged.safetensors")
    damaged.write_bytes(data[:at] if cut else data)
    with pytest.raises(ModelFileError, match=r"^[^\n]*damaged\.safetensors: [^\n]*$"):
        load_model(damaged)


def test_other_files_are_refused_by_name(tmp_path, monkeypatch):
    path = tmp_path / "m"
    with pytest.raises(ModelFileError, match="no such model"):
        load_model(path)
    safetensors.torch.save_file({"a": torch.ones(1)}, path)
    with pytest.raises(ModelFileError, match="no pv3d metadata"):
        load_model(path)
    torch.save({}, path)
    with pytest.raises(ModelFileError, match="arch="):
        load_model(path)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 99)
        save_model(create_model("pvcnn.scan", width=0.1), path)
    with pytest.raises(ModelFileError, match="format version 99"):
        load_model(path)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("pvcnn.scan", {"depth": 10**9}),
        ("dgcnn.s3dis", {"k": 10**6}),
        ("unet3d.s3dis", {"grid": 800}),
        ("minkunet.semantickitti", {"stem": (1,) * 5000}),
        ("kpconv.scan", {"point": (1,) * 5000}),
        ("dgcnn.modelnet40", {"convs": ((1,) * 5000,)}),
        ("pointcnn.s3dis", {"decoder": ((8, 10**6, 0),)}),
        ("pointnet2.shapenet", {"down": (Level(8, (Ball(1.0, 10**6, (4,)),)),) * 2}),
    ],
)
def test_sizes_that_no_weight_bounds_have_limits(name, changes):
    with pytest.raises(ValueError, match="at most"):
        create_model(name, width=0.05, **changes)


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("preset", ["s3dis", "shapenet"])
def test_authors_checkpoints_load_and_run_no_code(tmp_path, monkeypatch, preset, zipped):
    _, plain = twins(f"pvcnn.{preset}", 0.25, 0.5)
    config = type("Config", (dict,), {"__module__": "their_config"})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "their_config", types.SimpleNamespace(Config=config, __name__="their_config"))
        saved = {
            "model": torch.nn.DataParallel(plain).state_dict(),
            "optimizer": torch.optim.Adam(plain.parameters()).state_dict(),
            "meters": {"iou": np.float64(0.5), "trap": MakesFolder(tmp_path / "ran")},
            "configs": config(model=config(width=0.25), criterion=torch.nn.CrossEntropyLoss),
        }
        torch.save(saved, tmp_path / "c.pth.tar", _use_new_zipfile_serialization=zipped)

    model = load_model(tmp_path / "c.pth.tar", arch=f"pvcnn.{preset}", width=0.25, resolution=0.5)
    args = torch.rand(300, 3), torch.rand(300, model.config.in_channels), torch.zeros(300).long()
    category = torch.tensor([5]) if preset == "shapenet" else None
    torch.testing.assert_close(model(*args, category), plain.flat(*args, category))
    assert not (tmp_path / "ran").exists()
    with pytest.raises(ModelFileError, match=r"at width 0\.5.*has shape"):
        load_model(tmp_path / "c.pth.tar", arch=f"pvcnn.{preset}", width=0.5)


def test_authors_older_names(tmp_path):
    model, plain = twins("pvcnn.s3dis", 0.125)
    state = plain.state_dict()
    for new, old in ("0.0", "0"), ("0.1", "1"), ("1.0", "3"), ("1.1", "4"):
        state = {k.replace(f"cloud_features.{new}.", f"cloud_features.{old}."): v for k, v in state.items()}
    torch.save({"model": state}, tmp_path / "old")
    loaded = load_model(tmp_path / "old", arch="pvcnn.s3dis", width=0.125)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_is_refused(tmp_path):
    torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(tmp_path / "program")
    with pytest.raises(ModelFileError, match="TorchScript"):
        load_model(tmp_path / "program", arch="pvcnn.s3dis")
