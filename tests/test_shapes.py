"""Classifiers, on ModelNet and on folders of class folders."""

import csv
import json
import shutil
from copy import deepcopy
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from pv_data.datasets.cache import no_bar
from pv_models import create_model, load_model, recipes, save_model
from pv_models.datasets import training
from pv_models.datasets.base import Options
from pv_models.datasets.clouds import Evaluation
from pv_models.datasets.shapes import ModelNet, classify
from pv_models.recipes.composing import compose
from pv_models.registry import preset_of

SIDES = {"=plate": [1, 1, 0.05], "007": [0.05, 0.05, 1]}
TINY = "--width", 0.125, "--points", 48, "--batch", 4
STAGES = [{"kernel": 5, "expansion": 2, "depth": 2, "width": 8, "stride": 2}]


def box(sides, seed):
    return np.random.default_rng([seed, *np.int64(sides)]).uniform(0, sides, (60, 3))


def write_classes(root, seeds=range(10), below=""):
    for name, sides in SIDES.items():
        (root / name / below).mkdir(parents=True)
        for number, seed in enumerate(seeds):
            np.savetxt(root / name / below / f"{number}.xyz", box(sides, seed))
    return root


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("classes"))


@pytest.fixture(scope="module")
def trained(pv3d, folder, tmp_path_factory):
    pv3d("train", folder, "-o", out := tmp_path_factory.mktemp("run"), "--width", 0.25, "--points", 48, "--steps", 40)
    return out


@pytest.fixture(scope="module")
def modelnet(tmp_path_factory):
    """Of the test shapes, two beds and the lamp are flat, and one bed is upright."""
    root = tmp_path_factory.mktemp("modelnet40_normal_resampled")
    flat, upright = [1, 0.05, 1], [0.05, 1, 0.05]
    lists = {
        "train": {"bed_0001": flat, "bed_0002": flat, "lamp_0001": upright, "lamp_0002": upright},
        "test": {"bed_0003": flat, "bed_0004": flat, "bed_0005": upright, "lamp_0003": flat},
    }
    for split, shapes in lists.items():
        (root / f"modelnet40_{split}.txt").write_text("\n".join(shapes))
        for name, sides in shapes.items():
            (root / name[:-5]).mkdir(exist_ok=True)
            np.savetxt(root / name[:-5] / f"{name}.txt", np.tile(box(sides, int(name[-1])), 2), delimiter=",")
    return root


class ByHeight(torch.nn.Module):
    """Calls what is flat a bed, and else a lamp, the surer the further from the border."""

    config = SimpleNamespace(categories=0)

    def forward(self, pos, feat, batch, category):
        tall = torch.stack([pos[batch == cloud, 2].max() for cloud in batch.unique()]) - 0.5
        return torch.zeros(len(tall), 40).index_copy(1, torch.tensor([2, 19]), 9 * torch.stack([-tall, tall], 1))


def test_scores_by_hand(modelnet):
    benchmark = ModelNet(modelnet, Options(recipe=compose(ModelNet, None, {"model": "pointnet"})))
    benchmark.prepare_test(no_bar)
    values = benchmark.evaluate(Evaluation(ByHeight(), 32)).values
    assert (values["accuracy"], values["class_accuracy"]) == pytest.approx((50, (200 / 3 + 0) / 2))
    assert (values["confusion"][2][19], values["confusion"][19][2]) == (1, 1)


def test_votes_are_averaged_and_depend_on_no_other_shape():
    recipe = compose(ModelNet, None, {"stretch": [2, 2], "mirror": "", "jitter": 0})
    [chances] = classify(Evaluation(ByHeight(), 8), [np.float32([[0, 0, 0.4]])], recipe, 3)
    plain, doubled = (np.exp(9 * tall) / (38 + 2 * np.cosh(9 * tall)) for tall in (-0.1, 0.3))
    assert chances[19] == pytest.approx((plain + 2 * doubled) / 3, rel=1e-5)
    shapes, recipe = [box([1, 1, 1], seed).astype("f4") for seed in range(3)], compose(ModelNet, None, {})
    forward = list(classify(Evaluation(ByHeight(), 8, batch=4), shapes, recipe, 3))
    np.testing.assert_allclose(forward[::-1], list(classify(Evaluation(ByHeight(), 8), shapes[::-1], recipe, 3)), 1e-6)


def test_modelnet_by_a_published_recipe(pv3d, modelnet, tmp_path):
    report = pv3d("train", modelnet, "-o", tmp_path, *TINY, "--steps", 2, "--votes", 2, "--json").report
    assert (report["recipe"]["model"], report["shapes"], report["votes"]) == ("pids.modelnet40", 4, 2)
    assert load_model(tmp_path).config.cell == pytest.approx(0.02 * (10_000 / 48) ** 0.5, abs=1e-3)
    for departure in "has 4 shapes", "votes is 2, not 100", "cell = 0.289", "mean of the weights is not used":
        assert departure in " ".join(report["departures"])
    assert "PVCNN" not in " ".join(report["departures"])
    assert pv3d("evaluate", tmp_path, modelnet, "--votes", 2, "--json").report["confusion"] == report["confusion"]


def test_training_equals_a_plain_loop(modelnet, monkeypatch):
    monkeypatch.setattr(recipes.Recipe, "is_short", lambda *_: False)
    changes = {"model": "pointnet", "steps": 3, "batch": 4, "points": 16, "optimizer": "sgd", "learning_rate": 0.01}
    changes |= {"momentum": 0.5, "nesterov": False, "weight_decay": 0.3, "decay_vectors": False, "decay_every": 1000}
    changes |= {"clip_norm": 0.5, "clip_value": 0.05, "ema": 0.25, "norm_momentum": 0.5, "orthogonality": 0.5}
    benchmark = ModelNet(modelnet, Options(recipe=(recipe := compose(ModelNet, None, changes))))
    batches = training.Batches(benchmark, benchmark.prepare_training(no_bar), recipe)
    plain = deepcopy(ours := create_model("pointnet.modelnet40", width=0.06, dropout=(0, 0)).double())
    training.Training([ours], batches, training.Placement(), lambda *_: None, lambda _: None).finish()

    weights, changed = list(plain.parameters()), []
    means, speeds = [weight.detach().clone() for weight in weights], [0] * len(weights)
    plain.transforms[1].matrix.register_forward_hook(lambda *args: changed.append(args[2].view(4, 3, 3)))
    for layer in plain.modules():
        layer.momentum = 0.5
    for step in range(3):
        batch = training.Batch.of(batches[step])
        loss = torch.nn.functional.cross_entropy(batch.through(plain), batch.targets[0])
        loss += sum(0.25 * (a + a.T + a @ a.T).square().sum() for a in changed[-1])
        gradients = [gradient.clamp(-0.05, 0.05) for gradient in torch.autograd.grad(loss, weights)]
        share = min(0.5 / sum(gradient.square().sum() for gradient in gradients).sqrt(), 1)
        for n, weight in enumerate(weight.data for weight in weights):
            speeds[n] = 0.5 * speeds[n] + share * gradients[n] + 0.3 * weight * (weight.ndim > 1)
            weight -= 0.01 * speeds[n]
            means[n] = 0.25 * means[n] + 0.75 * weight
    torch.testing.assert_close([*ours.parameters(), *ours.buffers()], [*means, *plain.buffers()], rtol=1e-5, atol=1e-6)


def test_a_stopped_run_goes_on_to_the_same_mean_of_weights(pv3d, modelnet, tmp_path, monkeypatch):
    def stop(*_):
        if next(steps) == 3:
            raise OSError("stopped")

    (file := tmp_path / "net.json").write_text(json.dumps({"stages": STAGES, "head": 8}))
    monkeypatch.setattr(recipes.Recipe, "is_short", lambda *_: False)
    monkeypatch.setattr(training, "SAVE_EVERY_S", 0)
    args, steps = ("train", modelnet, "--no-evaluate", "-o"), count(1)
    options = "--model", file, "--steps", 4, "--set", "drop_connect=0.5", "--set", "ema=0.5"
    pv3d(*args, tmp_path / "whole", *options)
    with register_optimizer_step_post_hook(stop):
        pv3d(*args, tmp_path / "parts", *options, fails=True)
    assert "Going on from step 2" in pv3d(*args, tmp_path / "parts", *options).out
    pv3d(*args, tmp_path / "copied", "--recipe", tmp_path / "whole/recipe.toml")
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "parts", "copied")}) == 1
    assert [(stage.kernel, stage.width) for stage in load_model(tmp_path / "whole").config.stages] == [(5, 8)]


def test_drop_connect_grows_to_its_rate(modelnet):
    benchmark = ModelNet(modelnet, Options(recipe=(recipe := compose(ModelNet, None, {"steps": 4}))))
    batches = training.Batches(benchmark, benchmark.prepare_training(no_bar), recipe)
    model, rates = create_model("pids.modelnet40", width=0.125, drop_connect=0.4), []
    with model.register_forward_hook(
        lambda *_: rates.append(model.encoder[0][0].drop.p) if torch.is_grad_enabled() else None
    ):
        training.Training([model], batches, training.Placement(), lambda *_: None, lambda _: None).finish()
    assert rates[-3:] == pytest.approx([0.1, 0.2, 0.3])


def test_a_folder_trains_on_four_fifths_and_is_scored_on_the_rest(pv3d, folder, trained, tmp_path):
    report = json.loads((trained / "report.json").read_text())
    assert (len(report["trained_on"]), report["shapes"], report["accuracy"]) == (16, 4, 100)
    assert report["seen_in_training"] == []
    assert pv3d("info", trained, "--json").report["classes"] == [{"name": "007"}, {"name": "=plate"}]
    assert "paper" not in pv3d("info", trained).out
    assert pv3d("evaluate", trained, folder, "--json").report["shapes"] == 4
    # Other shapes under the same file names, and of one class only.
    shutil.rmtree(write_classes(tmp_path, range(20, 26)) / "007")
    other = pv3d("evaluate", trained, tmp_path, "--json").report
    assert ([row["shapes"] for row in other["classes"]], other["accuracy"]) == ([0, 6], 100)


def test_a_test_split_is_used_without_copies_of_training_shapes(pv3d, tmp_path):
    write_classes(write_classes(tmp_path / "data", range(3), "train"), range(2, 5), "test")
    report = pv3d("train", tmp_path / "data", "-o", tmp_path / "run", *TINY, "--minutes", 0.001, "--json").report
    assert (len(report["trained_on"]), report["shapes"]) == (6, 4)
    assert report["departures"] == ["Left out of the score, as the model was trained on them: 2 of the shapes."]


def test_no_class_folder_is_dropped_in_silence(pv3d, tmp_path):
    for seed, name in enumerate(["bus/a.xyz", "car/a.xyz", "train/a.xyz", "test/a.xyz", "tram/a.stl"]):
        (path := tmp_path / "data" / name).parent.mkdir(parents=True)
        np.savetxt(path, box([1, 1, 1], seed))
    report = pv3d("train", tmp_path / "data", "-o", tmp_path / "run", *TINY, "--steps", 1, "--json").report
    assert [row["name"] for row in report["classes"]] == ["bus", "car", "train"]
    assert report["departures"] == ["Skipped, for lack of labelled shapes in a known format: test/, tram/"]


def test_single_shapes_train_without_a_score(pv3d, tmp_path):
    data = write_classes(tmp_path / "data", [0])
    assert "no class has two shapes" in pv3d("train", data, "-o", tmp_path / "run", *TINY, "--steps", 1).out
    assert "NOT A TEST SCORE" in pv3d("evaluate", tmp_path / "run", data).err


def test_predictions_are_a_table_whose_text_stays_text(pv3d, trained, tmp_path, monkeypatch, write_las):
    monkeypatch.chdir(tmp_path)
    np.save('@a, "b".npy', box(SIDES["=plate"], 50))
    shutil.copy(write_las(100 * box(SIDES["007"], 50)), "é.las")
    (tmp_path / "bad.off").write_text("OFF\n3 1 0\n")
    assert "bad.off: announces" in pv3d("predict", trained, ".", "-o", "out/labels.csv", fails=True).err
    with (tmp_path / "out/labels.csv").open(encoding="utf-8") as file:
        rows = [row[:2] for row in csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)]
    assert rows == [["file", "label"], ['\'@a, "b".npy', "'=plate"], ["é.las", "007"]]
    assert "already exists" in pv3d("predict", trained, "é.las", "-o", "out/labels.csv", fails=True).err
    assert "announces" in pv3d("predict", trained, "bad.off", "-o", "none.csv", fails=True).err
    assert not (tmp_path / "none.csv").exists()


def test_las_files_are_shapes_only_for_a_classifier(pv3d, tmp_path, write_las):
    for name, sides in SIDES.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        shutil.copy(write_las(100 * box(sides, 0)), tmp_path / "data" / name)
    args = "train", tmp_path / "data", "-o", tmp_path / "run", "--steps", 1
    assert "give --model pids.modelnet40" in pv3d(*args, "--model", "pids", fails=True).err
    assert len(pv3d(*args, "--model", "pids.modelnet40", *TINY, "--json").report["trained_on"]) == 2
    assert pv3d("evaluate", tmp_path / "run", tmp_path / "data", "--json").report["shapes"] == 2


def test_what_does_not_belong_together(pv3d, folder, modelnet, trained, run, tile, tmp_path):
    out, model, text = tmp_path / "out", load_model(trained), tmp_path / "bad.json"
    model.origin = replace(model.origin, names=("one",))
    save_model(model, altered := tmp_path / "altered.safetensors")
    text.write_text('{"stages": 3}')
    (labeller := tmp_path / "labeller.json").write_text(
        json.dumps({"stages": STAGES, "decoder": [STAGES[0] | {"stride": 1}]})
    )
    (write_classes(tmp_path / "more", [0]) / "007").rename(tmp_path / "more/rod")
    for args, cause in [
        (("train", folder, "-o", out, "--model", "pvcnn"), "labels points, so it does not suit a folder of class"),
        (("train", folder, "-o", out, "--model", labeller), "labels points, so it does not suit a folder of class"),
        (("train", tile, "-o", out, "--model", "sonet"), "classifies whole shapes, so it does not suit LAS files"),
        (("train", folder, "-o", out, "--model", text), "bad.json: is not the description"),
        (("train", folder, "-o", out, "--model", tmp_path / "no.json"), "no.json: no such file"),
        (("train", folder, "-o", out, "--class", "a=1"), "--class does not apply"),
        (("train", folder, "-o", out, "--set", "sphere=4"), "sphere applies only to semantickitti and frames"),
        (("train", folder, "-o", out, "--dataset", "frames"), "does not have the layout of your own frames"),
        (("evaluate", trained, tmp_path / "more"), "the model has no class 'rod'"),
        (("evaluate", trained, tile), "was trained on shapes"),
        (("evaluate", run, modelnet), "was trained on LAS files"),
        (("predict", trained, folder, "-o", out), "must be a new .csv file"),
        (("predict", run, tile, "-o", out, "--votes", 2), "--votes does not apply"),
        (("predict", altered, folder, "-o", out), "its classes do not fit its network"),
    ]:
        assert cause in pv3d(*args, fails=True).err
    assert not out.exists()
    assert not pv3d("train", tile, "-o", out, "--model", labeller, "--steps", 1).err
    config = load_model(out).config
    assert (len(config.stages), config.cell) == (1, preset_of("pids.scan").cell)
