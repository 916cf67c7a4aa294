import math

import pytest
import torch
from torch.optim.lr_scheduler import CosineAnnealingLR, StepLR

from pv_models import list_models
from pv_models.datasets import BENCHMARKS
from pv_models.datasets.shapenet import ShapeNet
from pv_models.datasets.training import mutual_loss
from pv_models.recipes import PUBLISHED
from pv_models.recipes.composing import compose, departures


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_copy_of_a_published_recipe_departs_in_nothing(name):
    [kind] = [kind for kind in BENCHMARKS if f".{kind.name}" in name]
    recipe = compose(kind, PUBLISHED[name], {})
    assert recipe.model == name in list_models()
    assert recipe == compose(kind, None, {"model": name})
    assert departures(kind, recipe) == []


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
