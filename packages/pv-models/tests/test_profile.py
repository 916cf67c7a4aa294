import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

import pv_ops
from pv_models import create_model, optimize
from pv_models.profiling import KINDS, calibrating, memory, profile, timing
from pv_ops.profiling import reports

TIMES = [f"{kind}_ms" for kind in KINDS]


class Calls(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, *args):
        return self.function(self, *args)


@pytest.fixture
def spend(monkeypatch):
    """spend(ms) is all that moves the profiler's clock."""
    spent = []
    monkeypatch.setattr(timing, "perf_counter", lambda: sum(spent) / 1e3)
    return spent.append


def test_each_moment_goes_to_one_layer_and_the_outermost_kind(spend):
    search, multiply = reports("irregular")(lambda: spend(1)), reports("computation")(lambda: spend(20))

    def inner(self):
        multiply()
        spend(300)

    def outer(self):
        search()
        self.child()
        spend(4000)
        self.child()
        reports("dynamic")(lambda: (search(), self.child()))()

    table = profile(Calls(outer, child=Calls(inner), unused=nn.ReLU()), repeats=2)
    assert table.calls.to_dict() == {"(model)": 1, "child": 3}
    assert table[TIMES].to_numpy() == pytest.approx(np.array([[1, 1, 0, 4000], [0, 320, 40, 600]]))
    assert table.total_ms.sum() == pytest.approx(4962)


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x, index: x[index], "irregular"),
        (lambda x, index: x[:, index], "irregular"),
        (lambda x, index: x.gather(0, index[:, None]), "irregular"),
        (lambda x, index: torch.index_add(x, 0, index, x), "irregular"),
        (lambda x, index: x[1:], "computation"),
        (lambda x, index: nn.functional.relu(x), "computation"),
        (lambda x, index: x.shape, "other"),
    ],
)
def test_torch_functions_are_classified(spend, function, kind):
    class Slow(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            spend(1)
            return super().__torch_function__(function, types, args, kwargs)

    x, index = torch.rand(2, 2).as_subclass(Slow), torch.tensor([1, 0])
    times = profile(Calls(lambda self: function(x, index)), repeats=1)[TIMES].sum()
    assert times[times > 0].index.tolist() == [f"{kind}_ms"]


@pytest.mark.parametrize("backend", ["numba", "reference"])
def test_multiply_adds_count_zeros_but_not_absent_neighbours(backend):
    feat, table = torch.zeros(5, 3), torch.tensor([[0, -1], [1, 4], [-1, -1]])
    layers = {
        "linear": Calls(lambda self: pv_ops.linear([feat, feat], torch.ones(6, 7), backend=backend)),
        "table": Calls(lambda self: pv_ops.table_conv(feat, torch.ones(2, 3, 4), table=table, backend=backend)),
        "conv": nn.Conv3d(2, 4, 3),
    }
    module = Calls(lambda self: (self.linear(), self.table(), self.conv(torch.ones(1, 2, 4, 4, 4))), **layers)
    counts = profile(module, repeats=1).multiply_adds.to_dict()
    assert counts == {"(model)": 0, "linear": 5 * 6 * 7, "table": 3 * 3 * 4, "conv": 2**3 * 4 * 2 * 27}


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_memory_is_the_peak_of_each_layer():
    def hold(megabytes):
        return Calls(lambda self: [np.ones(50_000, np.uint8) for _ in range(20 * megabytes)] and None)

    def both(self):
        self.large()
        memory.idle_bytes()
        self.small()

    peaks = profile(Calls(both, large=hold(80), small=hold(20)), repeats=1).peak_mb
    assert peaks[["large", "small"]].tolist() == pytest.approx([80, 20], abs=8)


def test_another_thread_may_use_the_module():
    with ThreadPoolExecutor(1) as pool:
        module = Calls(lambda self, x: pool.submit(self.layer, self.layer(x)).result(), layer=nn.Linear(2, 2, False))
        row = profile(module.requires_grad_(False), torch.ones(3, 2), repeats=1).loc["layer"]
    assert (row.calls, row.multiply_adds) == (1, 12)


def test_a_network_is_left_as_it_was_even_after_an_error():
    model, pos, feat = create_model("pvcnn.shapenet", width=0.125), torch.rand(200, 3), torch.rand(200, 3)
    model.point.eval()
    before = deepcopy(model)
    table = profile(model, pos, feat, category=torch.tensor([1]), repeats=1)
    with pytest.raises(ValueError, match="category"):
        profile(model, pos, feat)
    assert table.parameters.sum() == sum(parameter.numel() for parameter in model.parameters())
    assert table.multiply_adds["logits"] == 200 * 16 * 50
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [layer.training for layer in model.modules()] == [layer.training for layer in before.modules()]
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in model.modules())


def test_optimizing_keeps_the_multiply_adds():
    model, args = create_model("pvcnn.s3dis", width=0.125), (torch.rand(3000, 3), torch.rand(3000, 6))
    counts = [profile(network, *args, repeats=1).multiply_adds.sum() for network in (model, optimize(model))]
    assert counts[1] == pytest.approx(counts[0], rel=0.01)


def test_calibrating_zeroes_half_of_each_channel():
    model, x = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU()).eval(), 5 + torch.randn(2000, 4)
    with calibrating(model):
        model(x)
    assert (model(x) == 0).float().mean(0).tolist() == pytest.approx([0.5] * 8, abs=0.05)
    assert (model[1].momentum, model[1].training) == (0.1, False)


def test_bad_arguments():
    with pytest.raises(TypeError, match="Module"):
        profile(torch.relu, torch.ones(1))
    with pytest.raises(ValueError, match="repeats"):
        profile(nn.ReLU(), torch.ones(1), repeats=0)
    with pytest.raises(ValueError, match="CPU"):
        profile(nn.ReLU(), torch.ones(1, device="meta"))
