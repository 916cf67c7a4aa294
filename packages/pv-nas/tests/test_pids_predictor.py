"""The predictors, their training and files, and the search on them."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau

from benchmarks.predictor.problems import released
from pv_data import PointDataError
from pv_nas.pids import (
    CLASSIFICATION,
    SEGMENTATION,
    fit_predictor,
    load_predictor,
    objective,
    save_predictor,
    shortlist,
)
from pv_nas.pids.fitting import MARGIN, ranking_loss
from pv_nas.pids.predictor import PREDICTORS, DenseSparse
from pv_nas.workloads.base import NetworkSpace

VALUES = {"depth": [1, 2, 3, 4], "width": [8, 16, 32], "expansion": [1, 2], "op": ["a", "b", "c"], "stem": [16]}
ALL = [dict(zip(VALUES, row, strict=True)) for row in itertools.product(*VALUES.values())]


def score(choices):
    return 60 + 2 * choices["depth"] + math.log2(choices["width"]) + choices["expansion"] + 5 * (choices["op"] == "b")


def macs(choices):
    return 1e6 * choices["depth"] * choices["width"] * choices["expansion"]


RECORDS = [(ALL[row], score(ALL[row])) for row in np.random.default_rng(0).permutation(len(ALL))]


@pytest.fixture(scope="module")
def fitted():
    return fit_predictor(VALUES, RECORDS[:8], epochs=5)


@pytest.mark.parametrize(("space", "count"), [(CLASSIFICATION, 353_729), (SEGMENTATION, 440_513)])
def test_it_has_as_many_parameters_as_the_authors(space, count):
    assert sum(weight.numel() for weight in DenseSparse(space.values).parameters()) == count


@pytest.mark.parametrize(
    ("name", "best", "outputs", "accuracy"),
    [
        ("modelnet40", "1000020011120212200022021221", [0.124989, 0.839884, 0.933381], 83.5383),
        ("semantickitti", "22201221112202122000222211202100021001110000001", [0.087233, 0.885587, 0.915483], 27.2357),
    ],
)
def test_the_authors_weights_give_their_outputs(real_data, name, best, outputs, accuracy):
    predictor, places = released(real_data / "nas", name), map(int, best)
    ends = [{key: own[end] for key, own in predictor.values.items()} for end in (0, -1)]
    found = {key: own[next(places) if len(own) > 1 else 0] for key, own in predictor.values.items()}
    assert predictor.scaled([*ends, found]) == pytest.approx(outputs, abs=1e-5)
    assert predictor.predict([found]) == pytest.approx([accuracy], abs=1e-4)


@pytest.mark.parametrize("kind", PREDICTORS)
def test_it_ranks_architectures_that_it_has_not_seen(kind):
    held, scores = zip(*RECORDS[48:], strict=True)
    predictor = fit_predictor(VALUES, RECORDS[:48], kind=kind)
    predicted, (seen, known) = predictor.predict(held), zip(*RECORDS[:48], strict=True)
    assert kendalltau(predicted, scores).statistic > 0.6
    assert np.polyfit(predictor.predict(seen), known, 1) == pytest.approx([1, 0], abs=1e-3)


def test_pretraining_teaches_what_the_records_cannot():
    """The records differ only in depth, so only the multiply-adds say that width matters."""
    records = [(choices, macs(choices)) for choices in (ALL[0], ALL[-1] | {"width": 8, "expansion": 1, "op": "a"})]
    with_it, without = (fit_predictor(VALUES, records, own, epochs=60).predict(ALL) for own in (macs, None))
    costs = list(map(macs, ALL))
    assert kendalltau(with_it, costs).statistic > kendalltau(without, costs).statistic + 0.1


@given(st.lists(st.tuples(st.floats(-1, 1), st.integers(0, 3)), min_size=1, max_size=8))
def test_ranking_loss_is_the_mean_hinge_of_the_untied_pairs(rows):
    hinges = [max(0, MARGIN - (p - q)) for (p, s), (q, t) in itertools.permutations(rows, 2) if s > t]
    assert float(ranking_loss(*torch.tensor(rows).T)) == pytest.approx(sum(hinges) / max(len(hinges), 1), abs=1e-6)


def test_a_fit_follows_its_seed_and_settings_and_nothing_else(fitted):
    state, outputs = torch.get_rng_state(), fitted.predict(ALL)
    failures = [(ALL[0], None), (ALL[1], math.nan), (ALL[2], -math.inf)]
    with torch.no_grad():
        assert (fit_predictor(VALUES, failures + RECORDS[:8], epochs=5).predict(ALL) == outputs).all()
    for change in {"seed": 1}, {"ranking": False}:
        assert (fit_predictor(VALUES, RECORDS[:8], epochs=5, **change).predict(ALL) != outputs).any()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("names", [["op"], ["width"], ["op", "expansion"]])
@pytest.mark.parametrize("kind", PREDICTORS)
def test_two_equal_scores_in_any_mix_of_decisions_are_predicted(names, kind):
    values, records = {name: VALUES[name] for name in names}, [(ALL[0], 50), (ALL[-1], 50)]
    assert (fit_predictor(values, records, kind=kind, epochs=3).predict(ALL) == 50).all()


@pytest.mark.parametrize(
    ("values", "records", "cause"),
    [
        (VALUES, [RECORDS[0], (ALL[1], math.nan)], "at least 2 architectures with a score, not 1"),
        (VALUES, [RECORDS[0], (ALL[1] | {"op": "z"}, 1)], "op must be one of .* not 'z'"),
        (VALUES | {"more": [1]}, RECORDS, "more must be one of"),
        (VALUES | {"op": range(10**6)}, RECORDS, "may be 4,096"),
        ({}, RECORDS, "needs decisions"),
    ],
)
def test_wrong_input_is_named(values, records, cause):
    with pytest.raises(ValueError, match=cause):
        fit_predictor(values, records)


@pytest.mark.parametrize("kind", PREDICTORS)
def test_a_file_predicts_the_same(kind, tmp_path):
    save_predictor(predictor := fit_predictor(VALUES, RECORDS[:8], kind=kind, epochs=2), tmp_path / "p")
    assert (load_predictor(tmp_path / "p").predict(ALL) == predictor.predict(ALL)).all()


def test_damaged_and_foreign_files_are_refused(fitted, tmp_path):
    save_predictor(fitted, path := tmp_path / "p")
    data, foreign = path.read_bytes(), safetensors.torch.save({"a": torch.ones(1)})
    for wrong in data[:-9], data[:-1] + bytes([data[-1] ^ 1]), data.replace(b"[8,16,32]", b"[8,16,64]"), foreign, b"":
        path.write_bytes(wrong)
        with pytest.raises(PointDataError, match="damaged, or not a pv3d predictor"):
            load_predictor(path)
    with pytest.raises(ValueError, match="JSON"):
        save_predictor(DenseSparse({"op": [(1, 2), (3, 4)]}), path)


def test_the_objective_is_in_scaled_accuracy(fitted):
    scores = [own for _, own in RECORDS[:8]]
    scaled = (fitted.predict(ALL[:1])[0] - min(scores)) / (max(scores) - min(scores))
    assert objective(fitted, lambda _: 1e9 * math.e**2, 0.3)(ALL[0]) == pytest.approx(0.6 - scaled)


def test_the_shortlist_follows_accuracy_cost_and_constraint():
    space = NetworkSpace(VALUES, dict)
    search = partial(shortlist, space, RECORDS[:48], macs, strategy="random")
    accurate = search(beta=0, feasible=lambda choices: choices["depth"] < 4, count=3)
    assert accurate[0] == {"depth": 3, "width": 32, "expansion": 2, "op": "b", "stem": 16}
    assert len({tuple(choices.values()) for choices in accurate}) == 3
    cheap = search(beta=5, count=1)
    assert cheap == [space.smallest | {"op": "b"}]
    with pytest.raises(ValueError, match="beta"):
        search(beta=math.nan)
