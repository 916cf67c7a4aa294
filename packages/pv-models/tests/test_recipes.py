import math
from dataclasses import fields

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.optim.lr_scheduler import CosineAnnealingLR, StepLR

from pv_models import list_models
from pv_models.choosing import choose_model
from pv_models.datasets import BENCHMARKS, ModelNet, SemanticKitti
from pv_models.datasets.augmentation import augment
from pv_models.datasets.losses import lovasz_softmax, recipe_loss
from pv_models.datasets.shapenet import ShapeNet
from pv_models.datasets.training import mutual_loss
from pv_models.recipes import PUBLISHED, Recipe
from pv_models.recipes.composing import compose, departures
from pv_models.recipes.papers import DIFFERENCES
from pv_models.registry import preset_of


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_copy_of_a_published_recipe_departs_in_nothing(name):
    [kind] = [kind for kind in BENCHMARKS if f".{kind.name}" in name]
    recipe = compose(kind, PUBLISHED[name], {})
    assert recipe.model == name in list_models()
    assert recipe == compose(kind, None, {"model": name})
    assert departures(kind, recipe) == DIFFERENCES.get(name, [])


def test_every_preset_of_modelnet_and_semantickitti_has_its_recipe():
    assert {name for name in list_models() if ".modelnet40" in name or ".semantickitti" in name} == DIFFERENCES.keys()
    assert DIFFERENCES.keys() <= PUBLISHED.keys()


@pytest.mark.parametrize(
    ("name", "preset", "labels", "chosen"),
    [
        ("pointnet", "modelnet40", "clouds", "pointnet.modelnet40"),
        ("pids", "scan", "points", "pids.scan"),
        ("kpconv", "semantickitti", "points", "kpconv.semantickitti"),
        ("dgcnn", "scan", "points", "dgcnn.shapenet"),
        ("Net.JSON", "modelnet40", "clouds", "pids.modelnet40"),
    ],
)
def test_a_family_means_its_preset_for_the_data(name, preset, labels, chosen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Net.JSON").write_text('{"stem": 8}')
    assert choose_model(name, preset, labels, "") == chosen


@pytest.mark.parametrize(
    ("kind", "model", "rates"),
    [
        (ModelNet, "pointnet", {0: 1e-3, 20.3: 1e-3, 20.4: 7e-4, 41: 4.9e-4}),
        (ModelNet, "sonet", {19.9: 1e-3, 20: 5e-4, 300: 1e-5}),
        (ModelNet, "dgcnn", {0.9: 0.1, 125: 0.0505, 250: 1e-3}),
        (ModelNet, "kpconv", {100: 1e-3, 200.5: 1e-4}),
        (SemanticKitti, "salsanext", {0.5: 0.005, 3: 0.01 * 0.99**3}),
        (SemanticKitti, "spvcnn", {0.025: 0.06, 7.5: 0.12}),
    ],
)
def test_rates_by_hand_also_in_fewer_epochs(kind, model, rates):
    recipe = compose(kind, None, {"model": model})
    assert {epoch: recipe.rate(epoch / recipe.epochs) for epoch in rates} == pytest.approx(rates, rel=1e-3)
    squeezed = compose(kind, None, {"model": model, "epochs": recipe.epochs * 2})
    assert [squeezed.rate(done) for done in (0, 1)] == pytest.approx([recipe.rate(done) for done in (0, 1)])
    assert departures(kind, squeezed)[1:] == departures(kind, recipe)


def test_no_setting_of_a_network_is_hidden_by_a_key_of_recipes():
    keys = {field.name for field in fields(Recipe)}
    assert [name for name in list_models() if keys & vars(preset_of(name)).keys()] == []


def test_a_run_is_short_until_its_running_means_have_caught_up():
    slow, usual = compose(ModelNet, None, {}), compose(ShapeNet, None, {})
    assert [slow.is_short(5000), slow.is_short(300 * 620), usual.is_short(999), usual.is_short(1000)] == [1, 0, 1, 0]


def test_augmentation_stays_within_its_recipe():
    axes, random = np.eye(3, dtype="f4"), np.random.default_rng(0)
    draws = {
        model: np.array([augment(axes, compose(kind, None, {"model": model}), random) for _ in range(40)])
        for kind, model in [(ModelNet, "pids"), (SemanticKitti, "spvcnn")]
    }
    sides = draws["pids"].diagonal(0, 1, 2)
    assert (abs(sides).min(), abs(sides).max()) == pytest.approx((0.8, 1.2), abs=0.02)
    assert len(np.unique(sides > 0, axis=0)) == 8
    assert (draws["pids"] * (1 - axes)).std() == pytest.approx(0.001 * (2 / 3) ** 0.5, rel=0.2)
    scales = draws["spvcnn"][:, 2, 2]
    np.testing.assert_allclose(np.linalg.det(draws["spvcnn"]), scales**3, 1e-5)
    assert (scales.min(), scales.max(), draws["spvcnn"][:, 0, 0].min()) == pytest.approx((0.95, 1.05, -1), abs=0.05)


def test_weights_and_smoothing_by_hand():
    logits, labels = torch.tensor([[0.5, 0.25, 0.25]] * 3).log(), torch.tensor([0, 1, -1])
    recipe, counts = compose(ModelNet, None, {"smoothing": 0.2, "balance": 1}), np.array([899, 99, 2])
    first, second = 0.8 * math.log(2) + 0.2 * math.log(4), 0.1 * math.log(2) + 0.9 * math.log(4)
    assert recipe_loss(recipe, logits, labels, counts).item() == pytest.approx((first + 9 * second) / 10)
    assert recipe_loss(recipe, logits[2:], labels[2:], counts) == 0


@given(st.lists(st.tuples(st.integers(0, 2), st.floats(-4, 4), st.floats(-4, 4)), min_size=1, max_size=8))
def test_lovasz_is_the_integral_of_lost_iou_over_thresholds(rows):
    labels, logits = torch.tensor([row[0] for row in rows]), torch.tensor([[*row[1:], 0] for row in rows])
    areas = []
    for label in set(labels.tolist()):
        truth = labels == label
        wrong = (truth.float() - logits.softmax(1)[:, label]).abs() > torch.linspace(0, 1, 2000)[:, None]
        areas.append((1 - (truth & ~wrong).sum(1) / (truth | wrong).sum(1)).mean())
    assert lovasz_softmax(logits, labels).item() == pytest.approx(np.mean(areas), abs=1e-3)


@pytest.mark.parametrize(
    ("model", "scheduler"),
    [("pvcnn", lambda adam: CosineAnnealingLR(adam, 250)), ("pointnet", lambda adam: StepLR(adam, 20, 0.5))],
)
def test_rates_are_those_of_torchs_schedulers_stepped_each_epoch(model, scheduler):
    recipe = compose(ShapeNet, None, {"model": model})
    adam = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1e-3)
    scheduler = scheduler(adam)
    for epoch in range(recipe.epochs):
        rates = [recipe.rate((7 * epoch + step) / (7 * recipe.epochs)) for step in (0, 6)]
        assert rates == pytest.approx(2 * scheduler.get_last_lr())
        adam.step()
        scheduler.step()


def test_fewer_epochs_squeeze_the_halvings():
    recipe = compose(ShapeNet, None, {"model": "pointnet", "epochs": 20})
    assert recipe.halve_at == tuple(range(2, 20, 2))
    assert departures(ShapeNet, recipe) == ["The recipe has epochs = 20, not 200."]


def test_options_override_a_file_which_overrides_the_published_recipe(tmp_path):
    (file := tmp_path / "r.toml").write_bytes(
        b"\xef\xbb\xbfbatch = 8\r\nsteps = 9\r\n[network]\r\nwidth = 2\r\ndepth = 1"
    )
    recipe = compose(ShapeNet, file, {"minutes": 1, "width": 0.5})
    assert (recipe.points, recipe.batch, recipe.steps, recipe.minutes) == (2048, 8, None, 1)
    assert recipe.network.items() >= {"width": 0.5, "depth": 1}.items()


@pytest.mark.parametrize("row", [{"width": 0.25}, {"resolution": 0.75}, {"depth": 3}, {"devoxelize": "nearest"}])
def test_rows_of_the_paper_are_no_departures(row):
    assert departures(ShapeNet, compose(ShapeNet, None, row)) == []
    assert "se = False" in departures(ShapeNet, compose(ShapeNet, None, row | {"se": False}))[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("epoch = 3", "no key 'epoch'; try epochs"),
        ("[network]\nwidht = 1", "no key 'widht'; try width"),
        ("[network]\ndevoxelize = 'near'", "devoxelize = 'near' is wrong"),
        ("[network]\nwidth = nan", "width = nan is wrong"),
        ("network = 1", "network"),
        ("batch = 0", "batch"),
        ("learning_rate = '1e-3'", "learning_rate"),
        ("schedule = 'halving'", "needs halve_at"),
        ("schedule = 'exponential'", "needs decay"),
        ("jitter = 0.1", "jitter applies only to modelnet40"),
        ("dataset = 's3dis'", "for the dataset 's3dis'"),
        ("steps = 1\nminutes = 1", "not both"),
        ("batch: 3", "is not TOML.*line 1"),
    ],
)
def test_a_wrong_recipe_is_refused_by_name(tmp_path, text, cause):
    (file := tmp_path / "r.toml").write_text(text)
    with pytest.raises(ValueError, match=f"r.toml: .*{cause}"):
        compose(ShapeNet, file, {})


def test_mutual_loss_by_hand():
    logits = torch.tensor([[0.25, 0.75], [0.5, 0.5]]).log().requires_grad_()
    teacher = torch.zeros(2, 2, requires_grad=True)
    (loss := mutual_loss(logits, teacher)).backward()
    assert loss.item() == pytest.approx((0.5 * math.log(0.5 / 0.25) + 0.5 * math.log(0.5 / 0.75) + 0) / 2)
    torch.testing.assert_close(logits.grad, torch.tensor([[-0.25, 0.25], [0, 0]]) / 2)
    assert teacher.grad is None


def test_mutual_loss_survives_probabilities_that_underflow():
    assert mutual_loss(torch.tensor([[0.0, 500]]), torch.tensor([[500.0, 0]])) == 500
