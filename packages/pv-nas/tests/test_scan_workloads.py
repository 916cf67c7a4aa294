import json
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pv_ops
from pv_data import generate_tile
from pv_models import create_model
from pv_models.cli import scans
from pv_models.cli.screen import Screen
from pv_models.descriptions import parse_description
from pv_models.devices import CPU, Placement
from pv_models.labelling import collate
from pv_models.registry import preset_of
from pv_nas import SearchError, costs
from pv_nas.networks import Goal, NetworkSearch
from pv_nas.workloads.scan_spaces import SPACES
from pv_nas.workloads.scans import ScanWorkload


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    generate_tile(path := tmp_path_factory.mktemp("survey") / "tile.laz", seed=3, size=50, density=1)
    with scans.prepare([path], scans.Options(block=20), Screen(True)) as prepared:
        yield prepared


def skeleton(family, choices):
    described = parse_description(json.loads(json.dumps(SPACES[family].describe(choices))))
    with torch.device("meta"):
        return create_model(f"{described.family}.scan", **described.settings)


@pytest.mark.parametrize("family", SPACES)
def test_a_space_holds_its_preset(family):
    [known] = SPACES[family].known
    assert all(known[name] in values for name, values in SPACES[family].values.items())
    assert skeleton(family, known).config == preset_of(f"{family}.scan")


@pytest.mark.parametrize("family", SPACES)
@settings(max_examples=8)
@given(data=st.data())
def test_each_decision_counts_and_none_undercuts_the_smallest(family, data):
    space = SPACES[family]
    choices = {name: data.draw(st.sampled_from(values)) for name, values in space.values.items()}
    assert costs.parameters(skeleton(family, choices)) >= costs.parameters(skeleton(family, space.smallest))
    changed = [choices | {name: value} for name, values in space.values.items() for value in values]
    assert len({json.dumps(space.describe(own)) for own in changed}) == len({str(own) for own in changed})


@pytest.mark.parametrize("family", SPACES)
def test_kept_geometry_changes_nothing(prepared, family):
    proxy, space = ScanWorkload(prepared, scans.Options(), family, 2).proxy, SPACES[family]
    alone, preset = pickle.loads(pickle.dumps(proxy)), space.describe(space.known[0])
    alone.room = 0
    proxy(space.describe(space.smallest), lambda *_: False, Placement())
    assert proxy(preset, lambda *_: False, Placement()) == alone(preset, lambda *_: False, Placement())
    model, blocks = proxy.build(preset).eval(), proxy.batches[0]
    assert torch.equal(proxy.logits(model, blocks, CPU), model(*collate(blocks)))


def test_a_later_trial_searches_no_neighbours_again(prepared, monkeypatch):
    workload = ScanWorkload(prepared, scans.Options(), "pids", 2)
    space, losses = workload.space, []
    workload.proxy(space.describe(space.smallest), lambda *_: False, Placement())
    for name in "radius_search", "grid_subsample", "knn":
        monkeypatch.delattr(pv_ops, name)
    wider = space.describe(space.smallest | {"stem": 32})
    assert 0 <= workload.proxy(wider, lambda *_: False, Placement()) <= 100
    assert workload.proxy(wider, lambda done, loss: not losses.append(done), Placement()) is None
    assert losses == [0.5]


def test_a_latency_limit_holds_and_poor_trials_stop(prepared, monkeypatch):
    """On a device whose latency is the number of parameters, and with losses that give the score away."""

    def proxy(description, watch, placement):
        score = description["head"][0] / 2 + description["point"][0] / 4
        return None if any(watch(step / 4, 100 - score) for step in range(1, 5)) else score

    monkeypatch.setattr(ScanWorkload, "proxy", staticmethod(proxy))
    monkeypatch.setattr(costs, "as_deployed", lambda model, inputs: model)
    monkeypatch.setattr(costs, "multiply_adds", lambda model, inputs: 1)
    monkeypatch.setattr(costs, "latency_ms", lambda model, inputs: costs.parameters(model))
    workload = ScanWorkload(prepared, scans.Options(), "pvcnn", 1)
    search = NetworkSearch(workload, Goal(weight=0, max_latency_ms=40_000), Placement())
    result = search.run("random", budget=25)
    trials, stopped = result.trials, result.trials["state"] == "stopped"
    assert len(trials) == 25
    assert trials["latency_ms"].max() <= 40_000
    assert stopped.sum() > 5
    assert (-trials["value"]).tolist() == pytest.approx((trials["head1"] / 2 + trials["point"] / 4).tolist())
    assert trials["value"][stopped].min() > result.value

    least = search.latency_ms(workload.space.smallest)
    with pytest.raises(SearchError, match="the smallest takes"):
        NetworkSearch(workload, Goal(max_latency_ms=least - 1), Placement()).check_limits()
