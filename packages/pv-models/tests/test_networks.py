"""What must hold for every registered network."""

import pytest
import torch
import torch.nn.functional as F

from benchmarks.harness import check_close
from pv_models import create_model, list_models, load_model, optimize, save_model
from pv_models.networks.boxes import Estimate, frustum_loss
from pv_models.profiling import calibrating

pytestmark = pytest.mark.parametrize("name", list_models())


def small(name, **changes):
    in_cells = "semantickitti" in name and "salsanext" not in name  # larger cells would each hold a whole cloud
    return create_model(name, width=0.125, resolution=1 if in_cells else 0.125, **changes)


def inputs(model, sizes, extent=(0.5, 0.5, 0.5), origin=0.0):
    batch, count = torch.repeat_interleave(torch.tensor(sizes)), model.config.categories
    pos = origin + torch.rand(len(batch), 3) * torch.tensor(extent)
    category = torch.arange(len(sizes)) % count if count else None
    return pos, torch.randn(len(pos), model.config.in_channels), batch, category


def parts(out):
    """The rows for points, and for a frustum network those for clouds."""
    return (out.mask_logits, out.boxes()) if isinstance(out, Estimate) else (out,)


def calibrated(name):
    model = small(name).eval()
    args = inputs(model, [70, 0, 150, 1, 10, 40])
    with calibrating(model):
        model(*args)
    for key, buffer in model.named_buffers():
        if key.endswith("running_var"):  # on so few points some are near 0, and would magnify rounding
            buffer += 0.01
    return model, args


def test_kernels_equal_the_references(name, monkeypatch):
    model, args = calibrated(name)
    fast = optimize(model)
    got = [parts(fast(*args))]
    monkeypatch.setattr("pv_models.layers.pieces.PIECE_FLOATS", 20_000)
    got.append(parts(fast(*args)))
    monkeypatch.setattr("pv_ops._dispatch.is_transformed", lambda: True)  # which makes "auto" the reference
    monkeypatch.setattr("pv_ops._jit.Kernel.__call__", None)
    with torch.no_grad():
        check_close(name, got, [parts(model(*args))] * 2)


def test_a_cloud_does_not_depend_on_its_batch(name):
    model, (pos, feat, batch, category) = calibrated(name)
    fast = optimize(model)
    whole, by_point = parts(fast(pos, feat, batch, category)), model.config.labels != "clouds"
    assert len(whole[0]) == (len(pos) if by_point else 6)
    for cloud in 2, 3, 4:
        own, one = batch == cloud, slice(cloud, cloud + 1)
        alone = parts(fast(pos[own], feat[own], category=None if category is None else category[one]))
        check_close(name, alone, (whole[0][own if by_point else one], *(rows[one] for rows in whole[1:])))


def test_a_saved_network_gives_the_same(name, tmp_path):
    model, args = calibrated(name)
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert (type(loaded), loaded.config) == (type(model), model.config)
    torch.testing.assert_close(parts(loaded(*args)), parts(model(*args)), rtol=0, atol=0)


def test_degenerate_clouds_stay_finite(name):
    model = small(name, in_channels=0)
    for size, extent in (0, (0, 0, 0)), (1, (0, 0, 0)), (30, (0, 0, 0)), (30, (1, 0, 0)), (10, (1, 1, 0)):
        args = inputs(model, [size], extent, origin=5)
        sum(part.square().sum() for part in parts(model(*args))).backward()
        out = parts(optimize(model)(*args))
        assert out[0].shape == (1 if model.config.labels == "clouds" else size, model.config.num_classes)
        grads = [p.grad for p in model.parameters() if size]
        assert all(tensor.isfinite().all() for tensor in [*out, *model.buffers(), *grads])


def test_loss_falls(name):
    model = small(name, num_classes=2)
    args = inputs(model, [40, 50])
    labels, boxes = (args[0][:, 2] > 0.25).long(), torch.tensor([[0, 0, 0, 4, 2, 1.5, 1], [1, 0, 1, 1, 1, 2, -2]])
    if model.config.labels == "clouds":
        labels = torch.tensor([0, 1])
    optimizer, losses = torch.optim.Adam(model.parameters(), 2e-2, fused=True), []
    while len(losses) < 40 and not (losses and losses[-1] < losses[0] / 2):
        optimizer.zero_grad()
        out = model(*args)
        frustum = isinstance(out, Estimate)
        loss = frustum_loss(out, labels, boxes, torch.tensor([0, 3])) if frustum else F.cross_entropy(out, labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
