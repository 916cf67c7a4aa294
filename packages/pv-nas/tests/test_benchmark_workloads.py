"""Proxy and final training on shapes and frames."""

import json
import pickle
import shutil

import numpy as np
import pytest

from pv_data import PointDataError
from pv_models import load_model
from pv_models.cli.screen import Screen
from pv_models.datasets import training
from pv_models.datasets.clouds import stream
from pv_models.datasets.frames import OwnFrames, SemanticKitti
from pv_models.datasets.s3dis import S3DIS
from pv_models.datasets.shapes import ClassFolders, ModelNet
from pv_models.devices import Placement
from pv_nas.pids import proxy
from pv_nas.workloads.benchmarks import BenchmarkWorkload

STAGE = {"kernel": 5, "expansion": 2, "depth": 1, "width": 8, "stride": 2}
TINY = {"family": "pids", "stem": 8, "stages": [STAGE], "decoder": [], "head": 16}
TINY_FRAMES = TINY | {"decoder": [STAGE | {"stride": 1}]}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PV3D_CACHE", str(tmp_path / "cache"))


def write_shapes(root, train=10, test=2):
    """In ModelNet's text layout. Beds are flat, and lamps are rods."""
    for split, numbers in {"train": range(train), "test": range(100, 100 + test)}.items():
        names = [f"{label}_{number:04d}" for label in ("bed", "lamp") for number in numbers]
        for name in names:
            (root / name[:-5]).mkdir(parents=True, exist_ok=True)
            pos = stream(name).uniform(0, [1, 0.02, 1] if "bed" in name else [0.02, 1, 0.02], (60, 3))
            np.savetxt(root / name[:-5] / f"{name}.txt", pos, delimiter=",")
        (root / f"modelnet40_{split}.txt").write_text("\n".join(names))
    return root


def write_frames(root, lengths):
    for sequence, length in lengths.items():
        for number in range(length):
            points = stream(sequence, number).uniform(0, 1, (40, 4)).astype("<f4")
            labels = np.where(points[:, 2] < 0.5, 40, 70).astype("<u4")
            for folder, suffix, data in ("velodyne", "bin", points), ("labels", "label", labels):
                (path := root / "sequences" / sequence / folder).mkdir(parents=True, exist_ok=True)
                data.tofile(path / f"{number:06d}.{suffix}")
    return root


def run(workload, description, watch=lambda done, loss: False):
    return pickle.loads(pickle.dumps(workload.proxy))(description, watch, Placement())


def digests(shapes):
    return {str(shape["digest"]) for shape in shapes}


def test_modelnet_is_divided_within_its_training_split(tmp_path):
    workload = BenchmarkWorkload(ModelNet, write_shapes(tmp_path / "data"))
    part, whole, recipe = workload.proxy.benchmark, workload.benchmark, workload.proxy.batches.recipe
    assert (len(part.training), len(part.test), len(whole.training), workload.published) == (16, 4, 20, True)
    assert digests(part.training) | digests(part.test) == digests(whole.training)
    assert (recipe.steps, recipe.optimizer, recipe.ema, recipe.votes, part.recipe.jitter) == (
        3500,
        "sgd",
        0.9,
        3,
        0.005,
    )


def test_a_short_proxy_scores_few_shapes_of_each_class(tmp_path):
    part = BenchmarkWorkload(ModelNet, write_shapes(tmp_path / "data", 100), steps=1).proxy.benchmark
    assert [str(shape["class"]) for shape in part.test] == ["bed"] * 10 + ["lamp"] * 10
    assert (part.recipe.optimizer, part.recipe.ema, part.recipe.norm_momentum) == ("adamw", 0, 0.1)


@pytest.mark.parametrize(
    ("kind", "lengths", "choices", "trained", "scored"),
    [
        (SemanticKitti, {"00": 1, "02": 1, "04": 1, "06": 3, "08": 1}, {}, {"00": 1, "02": 1}, {"06": [0, 1, 2]}),
        (SemanticKitti, {"00": 3, "06": 1, "07": 1, "08": 1}, {"val_sequences": ["06"]}, {"00": 3}, {"07": [0]}),
        (SemanticKitti, {"04": 6, "08": 1}, {}, {"04": 4}, {"04": [4, 5]}),
        (OwnFrames, {"a": 4, "b": 1, "c": 2}, {"val_sequences": ["b"]}, {"a": 4}, {"c": [0, 1]}),
    ],
)
def test_frames_are_divided_within_their_training_split(tmp_path, kind, lengths, choices, trained, scored):
    part = BenchmarkWorkload(kind, write_frames(tmp_path / "data", lengths), choices).proxy.benchmark
    assert [(path.parts[-3], int(path.stem)) for path in part.frames] == [
        (name, number) for name, length in trained.items() for number in range(length)
    ]
    assert {name: [int(path.stem) for path in own] for name, own in part.sweeps["test"].items()} == scored


def test_a_proxy_has_the_search_widths_repeats_stops_and_needs_no_validation_sequence(tmp_path, monkeypatch):
    root = write_frames(tmp_path / "data", {"00": 1, "06": 3, "08": 1})
    workload, seen, configs = BenchmarkWorkload(SemanticKitti, root, steps=2), [], []
    shutil.rmtree(root / "sequences/08")
    monkeypatch.setattr(proxy, "optimize", lambda model, graphs: configs.append(model.config) or model.eval())
    scores = [run(workload, TINY_FRAMES, lambda *step: seen.append(step)) for _ in range(2)]
    assert (scores[0], seen[:2], [done for done, _ in seen[:2]]) == (scores[1], seen[2:], [0.5, 1])
    assert (configs[0].stem, configs[0].head, configs[0].dropout) == (16, 512, 0.25)
    assert len(workload.proxy.benchmark.sweeps["test"]["06"]) == 1
    assert run(workload, TINY_FRAMES, lambda *step: not seen.append(step)) is None
    assert len(seen) == 5


def test_a_proxy_learns_a_users_shapes(tmp_path):
    workload = BenchmarkWorkload(ClassFolders, write_shapes(tmp_path / "data", 20), steps=25)
    assert (run(workload, TINY), workload.published) == (100, False)
    smallest = workload.space.describe(workload.space.smallest)
    model = workload.build(smallest)
    assert model(*workload.example).shape == (16, 2)
    assert workload.cost.parameters(smallest) == sum(weight.numel() for weight in model.parameters())


def test_identity_follows_content_and_not_place(tmp_path):
    for kind, root, file in [
        (ModelNet, write_shapes(tmp_path / "shapes", 3), "bed/bed_0001.txt"),
        (OwnFrames, write_frames(tmp_path / "frames", {"a": 3}), "sequences/a/velodyne/000002.bin"),
    ]:
        identity, copy = BenchmarkWorkload(kind, root).identity, shutil.copytree(root, root.with_suffix(".copy"))
        assert BenchmarkWorkload(kind, copy).identity == identity != BenchmarkWorkload(kind, copy, steps=7).identity
        (copy / file).write_bytes(b"1" + (root / file).read_bytes()[1:])
        assert BenchmarkWorkload(kind, copy).identity != identity


def test_data_that_cannot_be_searched_is_refused_at_the_start(tmp_path):
    with pytest.raises(PointDataError, match="too few shapes"):
        BenchmarkWorkload(ModelNet, write_shapes(tmp_path / "few", 1))
    with pytest.raises(PointDataError, match="one labelled frame"):
        BenchmarkWorkload(SemanticKitti, write_frames(tmp_path / "one", {"00": 1, "08": 5}))
    with pytest.raises(PointDataError, match="no scans of sequence 08"):
        BenchmarkWorkload(SemanticKitti, write_frames(tmp_path / "unscored", {"00": 2}))
    with pytest.raises(ValueError, match="search spaces only for"):
        BenchmarkWorkload(S3DIS, tmp_path)


def test_final_training_is_by_adam_and_goes_on_after_a_stop(tmp_path, monkeypatch):
    workload = BenchmarkWorkload(ModelNet, write_shapes(tmp_path / "data", 3, 1), {"votes": 1}, seed=3)
    (file := tmp_path / "network.json").write_text(json.dumps(TINY))

    def train(name, steps=3):
        return workload.train(file, tmp_path / name, {"steps": steps}, Placement(), Screen(False))

    def stop(self, batch, index):
        if self.steps == 2:
            raise KeyboardInterrupt
        training.Loop.on_train_batch_start(self, batch, index)

    report, model = train("whole"), load_model(tmp_path / "whole")
    recipe = model.origin.recipe
    assert (recipe.optimizer, recipe.learning_rate, recipe.epochs, recipe.seed) == ("adam", 1e-3, 300, 3)
    assert (model.config, report["shapes"]) == (workload.build(TINY).config, 2)
    assert train("whole")["seconds"] == report["seconds"]
    with pytest.raises(PointDataError, match="already exists"):
        train("whole", 4)
    with monkeypatch.context() as patch:
        patch.setattr(training, "SAVE_EVERY_S", 0)
        patch.setattr(training.Training, "on_train_batch_start", stop)
        with pytest.raises(KeyboardInterrupt):
            train("broken")
    assert (tmp_path / "broken/final/state.safetensors").exists()
    train("broken")
    assert (tmp_path / "broken/model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()
