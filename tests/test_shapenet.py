"""ShapeNet Part, and through it what training and scoring on any benchmark do."""

import json
import os
import shutil
import sys
import tarfile
from copy import deepcopy
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.plain import PLAIN
from pv_data.datasets.cache import no_bar
from pv_data.datasets.shapenet import ShapeNetPart
from pv_models import create_model, load_model, save_model
from pv_models.datasets import training
from pv_models.datasets.base import Options
from pv_models.datasets.clouds import Evaluation
from pv_models.datasets.shapenet import ShapeNet
from pv_models.networks.pvcnn import PVCNN
from pv_models.recipes.composing import compose

CAR, BAG = "02958343", "02773838"
SHAPES = {
    "train": [f"{CAR}/a", f"{CAR}/b", f"{BAG}/c", f"{BAG}/d"],
    "val": [f"{CAR}/e"],
    "test": [f"{CAR}/f", f"{CAR}/g", f"{BAG}/h"],
}
TINY = "--width", 0.125, "--resolution", 0.25, "--points", 32, "--batch", 2, "--votes", 1


def write_download(root, normals=True):
    """Shapes of 40 points, of which the upper 10 are the category's second part and the others its first."""
    (root / "train_test_split").mkdir(parents=True)
    (root / "synsetoffset2category.txt").write_text(f"Car\t{CAR}\nBag\t{BAG}\n")
    random = np.random.default_rng(0)
    for split, names in SHAPES.items():
        listed = json.dumps([f"shape_data/{name}" for name in names])
        (root / f"train_test_split/shuffled_{split}_file_list.json").write_text(listed)
        for synset, shape in (name.split("/") for name in names):
            upper = np.arange(40) < 10
            pos = random.uniform(size=(40, 3)) + np.outer(upper, [0, 3, 0])
            files = {f"points/{shape}.pts": pos, f"points_label/{shape}.seg": 1 + upper}
            if normals:
                files = {f"{shape}.txt": np.c_[pos, np.tile([0, 0, 1], (40, 1)), {CAR: 8, BAG: 4}[synset] + upper]}
            for name, table in files.items():
                (root / synset / name).parent.mkdir(parents=True, exist_ok=True)
                np.savetxt(root / synset / name, table, "%d" if name.endswith("seg") else "%.6f")
    return root


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_download(tmp_path_factory.mktemp("downloads") / "shapenet")


@pytest.fixture(scope="module")
def trained(pv3d, data, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    pv3d("train", data.parent, "-o", out, *TINY, "--steps", 60, "--set", "learning_rate=0.02")
    return out


def test_both_releases_give_the_same_shapes(data, tmp_path):
    one, other = (ShapeNetPart(root).shapes(["test"]) for root in (data, write_download(tmp_path, normals=False)))
    assert [(shape["category"], *shape["labels"][[0, -1]]) for shape in one] == [(1, 5, 4), (3, 9, 8), (3, 9, 8)]
    for a, b in zip(one, other, strict=True):
        assert all(np.array_equal(a[key], b[key]) for key in ("name", "category", "pos", "labels"))
        assert (a["normals"][0].tolist(), b["normals"].shape) == ([0, 0, 1], (40, 0))
        assert [*a["pos"].mean(0), np.linalg.norm(a["pos"], axis=1).max()] == pytest.approx([0, 0, 0, 1], abs=1e-6)


def test_real_shapes(real_data, tmp_path):
    with tarfile.open(real_data / "shapenet_part/shapenet_part.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    [root] = tmp_path.iterdir()
    cars = [shape["labels"] for shape in ShapeNetPart(root).shapes(["val"]) if shape["category"] == 3]
    assert np.bincount(np.concatenate(cars)).tolist() == [0] * 8 + [813, 1288, 3211, 15168]


def test_scores_by_hand(data):
    class FirstPart(torch.nn.Module):
        """It prefers the first part of the category, and above that an airplane's."""

        config = SimpleNamespace(categories=16)

        def forward(self, pos, feat, batch, category):
            return -torch.arange(50.0).expand(len(pos), 50)

    benchmark = ShapeNet(data, Options())
    benchmark.prepare_test(no_bar)
    values = benchmark.evaluate(Evaluation(FirstPart(), 16)).values
    car, bag = (75 + 0 + 100 + 100) / 4, (75 + 0) / 2
    assert values["categories"] == [
        {"name": "Bag", "shapes": 1, "miou": bag},
        {"name": "Car", "shapes": 2, "miou": car},
    ]
    assert (values["instance_miou"], values["category_miou"]) == pytest.approx(((2 * car + bag) / 3, (car + bag) / 2))


def test_epochs_draw_whole_batches_of_distinct_training_samples(data):
    benchmark, drawn = ShapeNet(data, Options()), []
    samples, sample = benchmark.prepare_training(no_bar), benchmark.sample
    benchmark.sample = lambda index, *rest: drawn.append(index) or sample(index, *rest)
    batches = training.Batches(benchmark, samples, compose(ShapeNet, None, {"batch": 2}))
    clouds = [cloud for step in range(20) for cloud in batches[step]]
    epochs = np.reshape(drawn, (10, 4))
    assert ({len(set(epoch)) for epoch in epochs}, set(drawn)) == ({4}, set(range(5)))
    assert len({cloud.targets[0].tobytes() for cloud in clouds}) == 40
    gaps = clouds[0].pos[:, None] - benchmark.training[drawn[0]]["pos"]
    assert np.linalg.norm(gaps, axis=2).min(1).mean() == pytest.approx(0.016, abs=0.001)  # of a 3D normal at 0.01


def test_a_short_run_learns_and_describes_itself(pv3d, data, trained):
    report = json.loads((trained / "report.json").read_text())
    assert sorted(path.name for path in trained.iterdir()) == ["model.safetensors", "recipe.toml", "report.json"]
    assert report["instance_miou"] > 95
    assert (report["seed"], report["batch"], report["steps"]) == (1588147245, 2, 60)
    for departure in "has 5 shapes", "has 3 shapes", "batch = 2, not 32", "votes is 1", "into 60 steps":
        assert departure in " ".join(report["departures"])
    again = pv3d("evaluate", trained, data, "--votes", 1, "--batch", 3, "--json").report
    assert all(again[key] == report[key] for key in ("categories", "protocol", "departures", "seed"))
    assert "10 votes" in pv3d("evaluate", trained, data).out
    assert pv3d("info", trained, "--json").report["trained_on"] == ["train", "val"]
    assert "model=pvcnn.shapenet" in pv3d("info", trained).out


def test_a_stopped_run_goes_on_to_the_same_networks(pv3d, data, tmp_path, monkeypatch):
    def train(name, *args, **expected):
        return pv3d("train", data, "-o", tmp_path / name, "--no-evaluate", *args, **expected)

    def stop(*_):
        if next(steps) == 4:
            raise OSError("stopped")

    args, steps = (*TINY, "--epochs", 3, "--mutual"), count(1)
    train("whole", *args)
    monkeypatch.setattr(training, "SAVE_EVERY_S", 0)
    with register_optimizer_step_post_hook(stop):
        train("parts", *args, fails=True)
    assert "differs in seed" in train("parts", *args, "--seed", 1, fails=True).err
    shutil.copytree(tmp_path / "parts", tmp_path / "damaged")
    (state := tmp_path / "damaged/state.safetensors").write_bytes(state.read_bytes()[:-1] + b"?")
    assert "state.safetensors: is damaged" in train("damaged", *args, fails=True).err
    assert "Going on from step 3" in train("parts", *args).out
    train("copied", "--recipe", tmp_path / "whole/recipe.toml")
    files = [
        (tmp_path / n / f"{m}.safetensors").read_bytes()
        for m in ("model", "peer")
        for n in ("whole", "parts", "copied")
    ]
    assert files[0] == files[1] == files[2] != files[3] == files[4] == files[5]
    assert "already exists" in train("whole", *args, fails=True).err


def test_mutual_learning_equals_two_optimizers_with_their_own_losses(data):
    benchmark = ShapeNet(data, Options())
    recipe = compose(ShapeNet, None, {"mutual": True, "steps": 2, "batch": 2, "points": 32, "optimizer": "sgd"})
    batches = training.Batches(benchmark, benchmark.prepare_training(no_bar), recipe)
    plain = deepcopy(ours := [create_model("pointnet.shapenet", width=0.05, dropout=(0, 0, 0)) for _ in range(2)])
    training.Training(ours, batches, training.Placement(), lambda *_: None, lambda _: None).finish()
    optimizers = [torch.optim.SGD(model.parameters(), momentum=0.9, nesterov=True) for model in plain]
    for step, rate in enumerate([1e-3, 5e-4]):
        batch = training.Batch.of(batches[step])
        logits = [batch.through(model) for model in plain]
        for own, other, optimizer in zip(logits, logits[::-1], optimizers, strict=True):
            p, q = other.detach().softmax(1), own.softmax(1)
            optimizer.zero_grad()
            (torch.nn.functional.cross_entropy(own, batch.targets[0]) + (p * (p / q).log()).sum(1).mean()).backward()
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
    for a, b in zip(ours, plain, strict=True):
        torch.testing.assert_close(list(a.parameters()), list(b.parameters()), rtol=0, atol=1e-6)


def test_a_preset_of_other_data_is_adapted_and_a_small_set_is_one_batch(pv3d, tmp_path):
    args = "--model", "pvcnn.s3dis", *TINY, "--batch", 32, "--minutes", 0.001, "--json"
    report = pv3d("train", write_download(tmp_path / "data", False), "-o", tmp_path / "run", *args).report
    config = load_model(tmp_path / "run").config
    assert (config.in_channels, config.num_classes, config.categories, report["batch"]) == (0, 50, 16, 5)
    for departure in "no normals", "is adapted", "PVCNN's is used", "batch = 5, not 32":
        assert departure in " ".join(report["departures"])


def test_the_batch_is_not_reduced_when_memory_runs_out(pv3d, data, tmp_path, monkeypatch):
    monkeypatch.setattr(PVCNN, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "a batch of 2 clouds of 32 points does not fit" in pv3d("train", data, "-o", tmp_path, *TINY, fails=True).err
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse an allocation, or swap")
def test_a_batch_beyond_the_memory_is_refused_before_it_is_allocated(pv3d, data, tmp_path, monkeypatch):
    # The first layer's output alone is 65,536 bytes for each cloud.
    args = "--model", "pointnet", "--points", 256, "--batch", 4, "--steps", 1
    real, pages = os.sysconf, 4 * 65_536 // os.sysconf("SC_PAGE_SIZE")
    monkeypatch.setattr(os, "sysconf", lambda name: pages if name == "SC_PHYS_PAGES" else real(name))
    assert "try --batch 1" in pv3d("train", data, "-o", tmp_path, *args, fails=True).err
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_of_the_authors_is_scored(pv3d, data, tmp_path):
    torch.save({"model": PLAIN["pvcnn"]("shapenet", 0.125, 0.25).state_dict()}, file := tmp_path / "c.pth.tar")
    report = pv3d("evaluate", file, data, "--arch", "pvcnn", *TINY, "--json").report
    assert (report["shapes"], report["seen_in_training"]) == (3, None)
    assert "does not record its training" in report["departures"][0]
    assert "--arch" in pv3d("evaluate", file, data, fails=True).err


def test_a_score_on_training_data_is_flagged(pv3d, data, trained, monkeypatch):
    monkeypatch.setattr(ShapeNet, "parts", lambda *_: ["test", "val"])
    done = pv3d("evaluate", trained, data, "--json")
    assert done.report["seen_in_training"] == ["val"]
    assert "notice: NOT A TEST SCORE: the model was trained on val." in done.err


def test_models_and_data_that_do_not_belong_together(pv3d, data, trained, run, tile, tmp_path):
    save_model(create_model("pvcnn.s3dis", width=0.125), rooms := tmp_path / "rooms.safetensors")
    plain, out = write_download(tmp_path / "plain", False), tmp_path / "out"
    for args, cause in [
        (("evaluate", run, data), "was trained on LAS files"),
        (("evaluate", rooms, data), "has in_channels = 6, but this download of ShapeNet Part has 3"),
        (("evaluate", trained, plain), "has in_channels = 3"),
        (("evaluate", trained, tile), "trained on the shapenet benchmark"),
        (("evaluate", trained, data, "--width", 2), "--width goes with --arch"),
        (("predict", trained, tile, "-o", out), "trained on the shapenet benchmark"),
        (("train", data, "-o", out, "--model", "frustum-pvcnn"), "does not suit ShapeNet Part"),
        (("train", tile, "-o", out, "--model", "frustum-pvcnn.kitti"), "does not suit LAS files"),
        (("profile", "frustum-pointnet.kitti", tile), "not in LAS files"),
        (("train", data, "-o", out, "--model", "pvcn"), "try pvcnn"),
        (("train", data, "-o", out, "--set", "dept=1"), "no key 'dept'; try depth"),
        (("train", data, "-o", out, "--set", "num_classes=4"), "has num_classes = 4"),
        (("train", data, "-o", out, "--epochs", 1, "--steps", 1), "not both"),
        (("train", data, "-o", out, "--test-area", 1), "--test-area does not apply to ShapeNet Part"),
        (("train", data, "-o", out, "--class", "a=1"), "--class does not apply"),
        (("train", tile, "-o", out, "--mutual"), "--mutual does not apply to LAS files"),
        (("train", tmp_path / "mistyped", "-o", out, "--mutual"), "mistyped: no such file"),
        (("train", data, "-o", out, "--results", out, "--no-evaluate"), "leave out --no-evaluate"),
        (("train", data, tile, "-o", out), "cannot be mixed"),
        (("train", data / CAR, "-o", out), "nor the layout of any of: ShapeNet Part"),
        (("recipe", "pvcnn"), "no published recipe named"),
    ]:
        assert cause in pv3d(*args, fails=True).err
    assert not out.exists()


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        ("train_test_split", None, "it lacks train_test_split"),
        ("train_test_split/shuffled_test_file_list.json", None, "shuffled_test_file_list.json: no such file"),
        ("train_test_split/shuffled_test_file_list.json", "[]", "lists no shape for test"),
        ("train_test_split/shuffled_val_file_list.json", "[", "is not JSON"),
        ("train_test_split/shuffled_val_file_list.json", f'[["a/{CAR}/e"]]', "is not shape_data/SYNSET/ID"),
        ("train_test_split/shuffled_val_file_list.json", '["a/b/c"]', "'a/b/c' is not shape_data/SYNSET/ID"),
        (
            f"{CAR}/points_label",
            None,
            f"lacks 3 of the files that train_test_split lists, such as {CAR}/points_label/a",
        ),
        (f"{CAR}/points/a.pts", "", "a.pts: has no points"),
        (f"{CAR}/points/a.pts", "1 2 3\n4 5", "a.pts: line 2"),
        (f"{CAR}/points_label/f.seg", "1\n", "f.seg: has 1 labels for 40 points"),
        (f"{BAG}/points_label/c.seg", "1\n3\n" * 20, "c.seg: point 2 has the label 3, but the parts of Bag are 1 to 2"),
    ],
)
def test_a_wrong_download_is_refused_before_training(pv3d, tmp_path, path, text, cause):
    path = write_download(tmp_path / "data", False) / path
    path.rename(tmp_path / "away") if text is None else path.write_text(text)
    assert cause in pv3d("train", tmp_path / "data", "-o", tmp_path / "run", *TINY, fails=True).err
    assert not (tmp_path / "run").exists()


def test_a_printed_recipe_is_the_published_one(pv3d, tmp_path):
    (file := tmp_path / "mine.toml").write_text(pv3d("recipe", "pointnet.shapenet").out)
    assert compose(ShapeNet, file, {}) == compose(ShapeNet, None, {"model": "pointnet"})
    assert "pvcnn2.s3dis" in pv3d("recipe").out.split()
    file.write_text("")
    with pytest.raises(ValueError, match="sets nothing"):
        compose(ShapeNet, file, {})


def test_a_test_shape_in_the_training_lists_is_reported(pv3d, tmp_path):
    root = write_download(tmp_path / "data")
    (root / "train_test_split/shuffled_val_file_list.json").write_text(json.dumps([f"shape_data/{CAR}/f"]))
    pv3d("train", root, "-o", tmp_path / "run", *TINY, "--steps", 1, "--no-evaluate")
    report = pv3d("evaluate", tmp_path / "run", root, "--json").report
    assert "The training lists name 1 of the test shapes." in report["departures"]
