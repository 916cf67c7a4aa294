import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pv_models.layers import Geometry
from pv_models.networks.boxes import TEMPLATES, Estimate, corners, frustum_loss
from pv_models.networks.frustum import object_points

CAR = TEMPLATES["Car"]
MASK, TEMPLATE = torch.tensor([1]), torch.tensor([0])


def estimate(centre=(0, 0, 0), first=(0, 0, 0), heading=0, residual=0.0, sizes=(0, 0, 0), sure=100.0):
    """Of one car. The residuals of other bins and templates must not count."""
    headings, residuals = torch.full((1, 12), 9.0), torch.full((1, 8, 3), 9.0)
    headings[0, heading], residuals[0, 0] = residual, torch.tensor(sizes)
    mask, bins, templates = (sure * torch.eye(n)[[i]] for n, i in ((2, 1), (12, heading), (8, 0)))
    first, centre = torch.tensor([[first], [centre]]).float()
    return Estimate(mask, first, centre, bins, headings, templates, residuals, torch.tensor([*TEMPLATES.values()]))


def loss(found, angle=0.0):
    return frustum_loss(found, MASK, torch.tensor([[0, 0, 0, *CAR, angle]]), TEMPLATE).item()


def test_a_box_is_decoded_by_hand():
    box = estimate(centre=(1, 2, 3), heading=3, residual=-0.5, sizes=(0.5, 0, -0.5)).boxes()
    assert box[0].tolist() == pytest.approx([1, 2, 3, 1.5 * CAR[0], CAR[1], CAR[2] / 2, math.radians(90 - 7.5)])


def test_corners_turn_as_in_kitti():
    found = corners(torch.tensor([[10, 20, 30, 4, 2, 6, math.pi / 2]]))[0]
    torch.testing.assert_close(found[[0, 1, 6]], torch.tensor([[11.0, 23, 28], [9, 23, 28], [9, 17, 32]]))


def test_each_term_of_the_loss_by_hand():
    assert loss(estimate(sure=0)) == pytest.approx(math.log(2 * 12 * 8))
    assert loss(estimate(first=(0, 3, 0))) == pytest.approx(2.5)
    assert loss(estimate(centre=(0, 3, 0))) == pytest.approx(4 + 10 * 2.5)
    assert loss(estimate(sizes=(0, 0, 0.2))) == pytest.approx(20 * 0.02 + 10 * (0.1 * CAR[2]) ** 2 / 2)
    chord = math.hypot(*CAR[:2]) * math.sin(math.radians(7.5) / 2)
    assert loss(estimate(residual=0.5)) == pytest.approx(20 * 0.125 + 10 * chord**2 / 2)
    # Half a turn costs the residual of 12 half bins, and nothing at the corners.
    assert loss(estimate(residual=12.0)) == pytest.approx(20 * 11.5)


@given(st.integers(-30, 30), st.floats(-0.99, 0.99))
def test_the_true_box_has_no_loss_and_a_finite_gradient(step, residual):
    found = Estimate(*(field.requires_grad_() for field in estimate(heading=step % 12, residual=residual)))
    box = torch.tensor([[0, 0, 0, *CAR, math.radians(30 * step + 15 * residual)]])
    total = frustum_loss(found, MASK, box, TEMPLATE)
    assert total.item() == pytest.approx(0, abs=1e-5)
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(total, found))


def test_object_points_by_hand():
    x = torch.tensor([5.0, 0, 2, 4, 6, 8, 10, 7, 1, 9, 3])
    batch, mask = torch.tensor([0] * 7 + [1] + [2] * 3), torch.tensor([0, 1, 1, 1, 1, 1, 1, 0, 1, 0, 1]).bool()
    geometry = Geometry(x[:, None].repeat(1, 3), batch)
    pos, clouds, mean = object_points(geometry, mask, 3, repeat=True)
    assert (pos[:, 0].tolist(), mean[:, 0].tolist()) == ([-5, -1, 3, 0, 0, 0, -1, 1, -1], [5, 0, 2])
    assert clouds.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    pos, clouds, _ = object_points(geometry, mask, 3, repeat=False)
    assert (pos[:, 0].tolist(), clouds.tolist()) == ([-5, -1, 3, 0, -1, 1], [0, 0, 0, 1, 2, 2])
