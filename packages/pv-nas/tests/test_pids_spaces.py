"""PIDS's spaces, and the cost of their networks."""

import json
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pv_models import create_model, optimize
from pv_models.descriptions import parse_description
from pv_models.profiling.products import ProductMeter
from pv_models.profiling.published import published_counts
from pv_nas.pids import CLASSIFICATION, SEGMENTATION, Cost, widen

SPACES = {"modelnet40": CLASSIFICATION, "semantickitti": SEGMENTATION}


def architectures(space):
    return st.fixed_dictionaries({name: st.sampled_from(own) for name, own in space.values.items()})


@pytest.mark.parametrize(
    ("space", "size", "free"), [(CLASSIFICATION, 892_616_806_656, 28), (SEGMENTATION, 7_996_018_508_417_728_512, 47)]
)
def test_sizes(space, size, free):
    lengths = [len(own) for own in space.values.values()]
    assert (math.prod(lengths), len(lengths) - lengths.count(1)) == (size, free)


@pytest.mark.parametrize(("name", "space"), SPACES.items())
def test_values_and_strides_are_the_authors(name, space, real_data):
    stages = json.loads((real_data / "nas/pids_space.json").read_text())[name]["stages"]
    described, wanted = space.describe(space.smallest), {}
    for number, stage in enumerate(stages, 1):
        wanted |= {f"stage{number}_{key}": tuple(stage[key]) for key in ("kernel", "expansion", "depth", "width")}
        wanted[f"stage{number}_order"] = tuple(flag + 1 for flag in stage["attention"])
    assert space.values == wanted
    assert [own["stride"] for own in described["stages"] + described["decoder"]] == [own["stride"] for own in stages]


@pytest.mark.parametrize(
    ("space", "sizes", "counts"),
    [(CLASSIFICATION, (1, 40), [204_360, 879_788]), (SEGMENTATION, (2, 19), [268_739, 1_297_703])],
)
def test_the_ends_have_as_many_parameters_as_in_the_authors_code(space, sizes, counts):
    ends = space.smallest, {name: own[-1] for name, own in space.values.items()}
    cost = Cost(*sizes, 1, ())
    assert [cost.parameters(space.describe(end) | {"stem": 16, "head": 512}) for end in ends] == counts


@pytest.mark.parametrize(("name", "space"), SPACES.items())
@settings(max_examples=2)
@given(data=st.data())
def test_formulas_count_as_the_profiler_does(name, space, data):
    description = widen(space.describe(data.draw(architectures(space))), data.draw(st.sampled_from([1, 1.25])))
    model = create_model(f"pids.{name}", **parse_description(description).settings)
    pos, batch = 12 * model.config.cell * torch.rand(500, 3), torch.arange(500) // 300
    cost, fast = Cost.measure(model.config, [(pos, batch)]), optimize(model)
    counted = ProductMeter(fast).run(lambda: fast(pos, None, batch)).multiply_adds
    assert cost.multiply_adds(description) == sum(counted.values())
    assert cost.multiply_adds(description, published=True) == published_counts(model, pos, None, batch).multiply_adds
    assert cost.parameters(description) == sum(weight.numel() for weight in model.parameters())


def test_cost_is_the_mean_over_the_batches():
    description, config = SEGMENTATION.describe(SEGMENTATION.smallest), create_model("pids.semantickitti").config
    batches = [(torch.rand(points, 3), torch.zeros(points, dtype=torch.int64)) for points in (50, 400)]
    each = [Cost.measure(config, [batch]).multiply_adds(description) for batch in batches]
    assert Cost.measure(config, batches).multiply_adds(description) == pytest.approx(sum(each) / 2)


def test_widening_rounds_as_the_authors_do_and_changes_only_widths():
    narrow = SEGMENTATION.describe({name: own[-1] for name, own in SEGMENTATION.values.items()})
    wide, table = widen(narrow), {16: 20, 24: 32, 32: 40, 40: 48, 72: 88, 96: 120, 160: 200}
    parts = {key: [own | {"width": table[own["width"]]} for own in narrow[key]] for key in ("stages", "decoder")}
    assert wide == {"stem": 20, "head": 1024, **parts}
    with pytest.raises(ValueError, match="above 0"):
        widen(narrow, math.nan)
