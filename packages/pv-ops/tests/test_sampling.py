import math

import laspy
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pv_ops import furthest_point_sample


def line(*xs):
    return torch.tensor([[x, 0.0, 0.0] for x in xs]).view(-1, 3)


def test_a_case_worked_by_hand(backend):
    # A tie and two copies in cloud 0, and nothing in clouds 1 and 3.
    pos, batch = line(0, 0, 4, -4, 4, 1, 7, 8, 9), torch.tensor([0] * 6 + [2] * 3)

    def sample(count):
        return furthest_point_sample(pos, count, batch=batch, backend=backend).tolist()

    assert sample(2) == [0, 2, 6, 8]
    assert sample(10**20) == [0, 2, 3, 5, 1, 4, 6, 8, 7]
    assert sample(torch.tensor([3, 5, 1, 2])) == [0, 2, 3, 6]
    assert sample(torch.tensor([0, 0, 2], dtype=torch.int32)) == [6, 8]
    assert sample(0) == []


def test_no_points(backend):
    index = furthest_point_sample(line(), 4, backend=backend)
    assert (index.shape, index.dtype) == ((0,), torch.int64)
    assert not len(furthest_point_sample(line(), index, batch=index, backend=backend))


@pytest.mark.parametrize("kind", ["normal", "lattice", "copies", "outliers", "overflow"])
@given(
    clouds=st.lists(
        st.tuples(st.sampled_from([0, 1, 9, 257, 400, 1500]), st.sampled_from([0, 1, 30, 300])), min_size=1, max_size=4
    ),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_the_kernel_matches_the_reference(kind, clouds, dtype):
    sizes, counts = torch.tensor(clouds).T
    batch = torch.arange(len(sizes)).repeat_interleave(sizes)
    pos, most = torch.randn(len(batch), 3, dtype=dtype), torch.rand(len(batch), 1) < 0.9
    pos = {
        "normal": pos,
        "lattice": pos.round(),
        "copies": pos.where(~most, 0.5),
        "outliers": pos.where(most, pos * 1e9),
        "overflow": pos.clamp(-1, 1) * torch.finfo(dtype).max,
    }[kind]
    got, want = (furthest_point_sample(pos, counts, batch=batch, backend=name) for name in ("numba", "reference"))
    assert got.tolist() == want.tolist()
    assert len(got.unique()) == len(got) == sizes.minimum(counts).sum()


def test_a_real_scan_in_map_coordinates_matches_a_plain_loop(backend, real_data):
    pos = laspy.read(real_data / "lidarhd/train/coast.laz").xyz
    nearest, want = np.full(len(pos), np.inf), [0]
    while len(want) < 300:
        nearest = np.minimum(nearest, np.square(pos - pos[want[-1]]).sum(1))
        want.append(nearest.argmax())
    assert furthest_point_sample(torch.from_numpy(pos), 300, backend=backend).tolist() == want


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"pos": line(0, math.inf)}, ValueError, "NaN or infinite"),
        ({"pos": torch.zeros(2, 4)}, ValueError, "pos must have shape"),
        ({"count": -1}, ValueError, "count must be at least 0"),
        ({"count": 0.5}, TypeError, "count must be an integer"),
        ({"count": torch.tensor([0.5])}, TypeError, "count must be int32 or int64"),
        ({"count": torch.tensor([-1])}, ValueError, "count must lie in"),
        ({"count": torch.tensor([1, 1])}, ValueError, "count must have shape"),
        ({"count": torch.tensor([1]), "batch": torch.tensor([0, 1])}, ValueError, "1 entries but batch has 2 clouds"),
        ({"batch": torch.tensor([1, 0])}, ValueError, "batch must be sorted"),
    ],
)
def test_bad_arguments(backend, change, error, message):
    with pytest.raises(error, match=message):
        furthest_point_sample(**{"pos": line(0, 1), "count": 1, "backend": backend} | change)
