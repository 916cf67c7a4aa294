import itertools
import math
from random import Random

import numpy as np
import pytest

from pv_nas import Space, minimize


@pytest.mark.parametrize(
    ("given", "kept", "ordered"),
    [
        ([3, 1, 3, 2.5, 1.0], [1, 2.5, 3], True),
        (range(6, 0, -2), [2, 4, 6], True),
        (np.array([0.5, 0.25]), [0.25, 0.5], True),
        ((True, 1, 0, False), [True, 1, 0, False], False),
        ([2, None, 1, None], [2, None, 1], False),
        ([2, math.nan, 1, float("nan"), np.float32("nan")], [2, math.nan, 1], False),
        ([[1, 2], {"a": [1]}, [1, 2], {"a": [1]}, {3}], [[1, 2], {"a": [1]}, {3}], False),
        ({"b": 0, "a": 0}.keys(), ["b", "a"], False),
    ],
)
def test_values_count_once_and_only_numbers_are_sorted(given, kept, ordered):
    space = Space({"x": given})
    assert repr(space.values["x"]) == repr(kept)
    assert space.ordered.tolist() == [ordered]
    assert [space.encode({"x": value}) for value in kept] == [(index,) for index in range(len(kept))]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({}, "no decisions"),
        ([1, 2], "a mapping"),
        ({"x": []}, "'x' has 0 values"),
        ({"x": range(10**12)}, "1 to 100,000"),
        ({"x": "relu"}, "must be a list, not the str"),
        ({"x": 3}, "must be a list, not the int"),
        ({"x": {"a", "b"}}, "must be a list, not the set"),
        ({"x": itertools.count()}, "must be a list"),
        ({3: [1]}, "is a string"),
        ({"value": [1, 2]}, "cannot be named 'value'"),
    ],
)
def test_bad_spaces_are_refused(space, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Space(space)


def test_the_best_holds_the_very_objects_that_were_given():
    values = [None, [1, 2], np.eye(2), np.ones((2, 2)), bytearray(b"a"), len]
    for wanted in values:
        result = minimize(lambda choices, wanted=wanted: choices["x"] is not wanted, {"x": values}, strategy="random")
        assert result.best["x"] is wanted
        assert sorted(map(id, result.trials["x"])) == sorted(map(id, values))


def test_an_objective_may_change_what_it_is_given():
    def objective(choices):
        choices["widths"].append(10)
        return sum(choices.pop("widths"))

    assert minimize(objective, {"widths": [[2], [1]]}).value == 11


def test_shuffling_gives_every_point_once_and_any_first():
    space = Space({"a": range(3), "b": [0], "c": range(4)})
    orders = [list(space.shuffled(Random(seed))) for seed in range(100)]
    assert all(sorted(order) == list(itertools.product(range(3), range(4))) for order in orders)
    assert len({order[0] for order in orders}) == 12
