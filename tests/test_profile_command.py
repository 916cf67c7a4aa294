import numpy as np
import pandas as pd
import pytest

from pv_data import LabelClass, Preparation
from pv_models import create_model, save_model
from pv_models.task import Task

SMALL = "--clouds", 2, "--repeats", 1


@pytest.fixture(scope="module")
def colour_model(tmp_path_factory):
    preparation = Preparation(10, ("colour",))
    model = create_model("pvcnn.scan", width=0.25, in_channels=preparation.channels, num_classes=2)
    model.task = Task((LabelClass("a", (1,)), LabelClass("b", (2,))), preparation)
    save_model(model, path := tmp_path_factory.mktemp("colour") / "model.safetensors")
    return path


@pytest.mark.parametrize("name", ["pvcnn.s3dis", "pvcnn.scan", "pvcnn.shapenet"])
def test_a_name_on_generated_input(pv3d, tmp_path, name):
    csv = tmp_path / "layers.csv"
    report = pv3d("profile", name, "--width", 0.125, "--points", 300, *SMALL, "--csv", csv, "--json").report
    table = pd.read_csv(csv, index_col="layer")
    assert (report["clouds"], report["points"]) == (2, 600)
    assert [layer["layer"] for layer in report["layers"]] == table.index.tolist()
    parameters = sum(parameter.numel() for parameter in create_model(name, width=0.125).parameters())
    assert report["parameters"] == table.parameters.sum() == parameters
    assert report["multiply_adds"] == table.multiply_adds.sum() > 0
    kinds = ["irregular_ms", "dynamic_ms", "computation_ms", "other_ms"]
    assert report["total_ms"] == pytest.approx(table[kinds].sum().sum())


def test_a_run_on_a_file(pv3d, run, tile):
    out = pv3d("profile", run, tile, *SMALL).out
    assert all(text in out for text in ("encoder.1.0.conv", "total", "in 2 blocks, cut from the data", "Latency"))


def test_blocks_come_from_the_data(pv3d, colour_model, write_las):
    path = write_las(np.array([[0.0, 0, 0], [1, 1, 1], [2, 0, 1]]), point_format=7, red=[1, 2, 3])
    assert pv3d("profile", colour_model, path.parent, *SMALL, "--json").report["points"] == 3
    assert pv3d("profile", colour_model, *SMALL, "--json").report["points"] > 1000


def test_bad_input_gives_one_line_and_no_file(pv3d, colour_model, tile, write_las, tmp_path):
    (broken := tmp_path / "broken.laz").write_bytes(tile.read_bytes()[:2000])
    noise = write_las(np.zeros((2, 3)), classification=[7, 7])
    for args, text in [
        (["pvcnn.s3di"], "try pvcnn.s3dis"),
        (["gone.safetensors"], "no such model file"),
        ([tile], "not a pv3d model"),
        ([colour_model, "--width", 2], "--width"),
        (["pvcnn.scan", tmp_path / "gone.laz"], "gone.laz"),
        (["pvcnn.scan", broken], "broken.laz"),
        (["pvcnn.scan", noise], "only noise"),
        ([colour_model, tile], "has no red"),
    ]:
        assert text in pv3d("profile", *args, "--csv", tmp_path / "out/layers.csv", fails=True).err
    assert "already exists" in pv3d("profile", "pvcnn.scan", "--csv", broken, fails=True).err
    assert list(tmp_path.iterdir()) == [broken]
