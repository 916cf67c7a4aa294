"""Files stored by earlier releases, in a folder for each format version. Never regenerate them."""

from contextlib import closing
from pathlib import Path

import laspy
import numpy as np
import pytest
import torch

from pv_data import LasReader, Scan
from pv_models import load_model
from pv_models.checkpoint import FORMAT_VERSION
from pv_nas.pids import load_predictor

VERSIONS = [Path(__file__).parent / "released" / str(version) for version in range(1, FORMAT_VERSION + 1)]


def logits(path):
    model = load_model(path)
    values = torch.arange(200.0 * (3 + model.config.in_channels), dtype=torch.float64).square().sin().view(200, -1)
    category = torch.tensor([2]) if model.config.categories else None
    return model(values[:, :3].float() / 4, values[:, 3:].float(), category=category).detach().numpy()[::10]


def network_input(folder):
    preparation = load_model(folder / "scan.safetensors").task.preparation
    with LasReader(folder / "labelled.laz") as file, closing(Scan(file, preparation)) as scan:
        blocks = [block for region in scan.regions() for block in region.blocks(preparation)]
    return np.vstack([np.hstack([block.pos, block.feat]) for block in blocks])[::50]


@pytest.mark.parametrize("folder", VERSIONS)
def test_a_tile_is_prepared_in_the_same_way(folder):
    np.testing.assert_allclose(network_input(folder), np.load(folder / "input.npy"), atol=1e-5)


@pytest.mark.parametrize("folder", VERSIONS)
@pytest.mark.parametrize("name", ["scan", "shapenet", "kpconv", "pids", "spvcnn"])
def test_models_give_the_same_logits(folder, name):
    np.testing.assert_allclose(logits(folder / f"{name}.safetensors"), np.load(folder / f"{name}.npy"), atol=1e-4)


@pytest.mark.parametrize("folder", VERSIONS)
def test_a_tile_gets_the_same_labels(pv3d, folder, tmp_path):
    pv3d("predict", folder / "scan.safetensors", folder / "labelled.laz", "-o", tmp_path / "again.laz")
    then, now = (laspy.read(path).classification for path in (folder / "labelled.laz", tmp_path / "again.laz"))
    assert len(set(then)) == 3
    assert np.sum(then != now) <= 2  # another processor may round a near tie the other way


def test_a_predictor_gives_the_same_scores():
    predictor = load_predictor(VERSIONS[0] / "predictor.safetensors")
    scores = predictor.predict([{"depth": 1, "op": "a"}, {"depth": 3, "op": "a"}, {"depth": 3, "op": "b"}])
    assert scores.tolist() == pytest.approx([63.5877, 19.5750, 18.4374], abs=0.01)
