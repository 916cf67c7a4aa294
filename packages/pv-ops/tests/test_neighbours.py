import math
from unittest.mock import patch

import laspy
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from torch.testing import assert_close
from torch.utils.data import DataLoader

import pv_ops
from pv_ops import ball_query, interpolate, interpolation_weights, knn, radius_search

INF = math.inf


def line(*xs):
    return torch.tensor([[x, 0.0, 0.0] for x in xs]).view(-1, 3)


def ragged(sizes):
    return torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))


def awkward(kind, n, dtype):
    pos = torch.randn(n, 3, dtype=dtype)
    crowd = torch.rand(n, 1) < 0.9
    return {
        "normal": pos,
        "lattice": (2 * pos).round(),
        "copies": pos.where(~crowd, 0.5),
        "crowd": pos.where(~crowd, 1 + pos * 1e-6),
        "outliers": pos.where(crowd, pos * 1e9),
        "scales": pos * 2.0 ** torch.randint(-140, 120, (n, 1)).to(dtype),
        "overflow": pos.clamp(-1, 1) * torch.finfo(dtype).max,
    }[kind]


def searches(pos, query, radius, k, **options):
    return [
        *knn(pos, query, k, **options),
        *radius_search(pos, query, radius, k, **options),
        ball_query(pos, query, radius, k, **options),
    ]


def assert_same(got, want):
    """Indices exactly. Torch's square root may be a last bit off."""
    for a, b in zip(got, want, strict=True):
        assert_close(a, b, atol=0, rtol=torch.finfo(a.dtype).eps if a.is_floating_point() else 0)


def test_a_case_worked_by_hand(backend):
    # Cloud 1 has no points, cloud 2 no queries, and cloud 4 lies past the last of the points.
    pos, batch = line(2, -1, 1, 0, 7, 10, 13), torch.tensor([0, 0, 0, 0, 2, 3, 3])
    query, query_batch = line(0, 0, 20, 0), torch.tensor([0, 1, 3, 4])
    found = searches(pos, query, 2.0, 4, batch=batch, query_batch=query_batch, backend=backend)
    none, far = [-1] * 4, [INF] * 4
    assert [out.tolist() for out in found] == [
        [[3, 1, 2, 0], none, [6, 5, -1, -1], none],
        [[0, 1, 1, 2], far, [7, 10, INF, INF], far],
        [[3, 1, 2, -1], none, none, none],
        [[0, 1, 1, INF], far, far, far],
        [[1, 2, 3, 1], none, [5, 5, 5, 5], none],
    ]


@pytest.mark.parametrize("kind", ["normal", "lattice", "copies", "crowd", "outliers", "scales", "overflow"])
@given(
    sizes=st.lists(st.tuples(*[st.sampled_from([0, 1, 7, 17, 100, 500])] * 2), min_size=1, max_size=3),
    k=st.sampled_from([1, 3, 16, 41]),
    radius=st.sampled_from([1e-30, 1e-6, 0.3, 1.0, 2.0, INF]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    itself=st.booleans(),
)
def test_kernels_match_the_reference(kind, sizes, k, radius, dtype, itself):
    batch, query_batch = map(ragged, zip(*sizes, strict=True))
    pos, query = awkward(kind, len(batch), dtype), awkward(kind, len(query_batch), dtype)
    if itself:
        query, query_batch = pos, None
    options = {"batch": batch, "query_batch": query_batch}
    want = searches(pos, query, radius, k, **options, backend="reference")
    assert_same(searches(pos, query, radius, k, **options, backend="numba"), want)
    with patch("pv_ops.neighbours._numba._SCAN_PER_SLOT", -1):  # the tree, which clouds this small would skip
        assert ball_query(pos, query, radius, k, **options, backend="numba").equal(want[-1])


@pytest.mark.parametrize("kind", ["normal", "crowd"])
@pytest.mark.parametrize("ordered", [False, True])
def test_balls_in_a_cloud_too_large_to_scan(kind, ordered):
    pos = awkward(kind, 3000, torch.float32)
    pos = pos[pos[:, 0].argsort()] if ordered else pos
    assert ball_query(pos, pos, 0.4, 5).equal(ball_query(pos, pos, 0.4, 5, backend="reference"))


def test_the_deepest_tree():
    steps = torch.from_numpy(np.ldexp(1.0, np.arange(-1074, 1024)))
    pos = torch.block_diag(*[steps[:, None]] * 3)
    assert_same(*(searches(pos, pos[::97], 1.0, 3, backend=name) for name in ("numba", "reference")))


@pytest.mark.parametrize("axes", [1, 2, 3, 4, 67])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_number_of_axes_far_from_the_origin(backend, axes, dtype, monkeypatch):
    monkeypatch.setattr("pv_ops.neighbours.reference.PAIRS", 1000)
    batch, query_batch = ragged([131, 0, 5, 40]), ragged([70, 3, 9, 1])
    pos, query = (torch.randint(4, (len(b), axes)) + 6_000_000 for b in (batch, query_batch))
    squared = (query[:, None] - pos).square().sum(2).to(dtype).where(query_batch[:, None] == batch, INF)
    squared, order = (out[:, :20] for out in squared.sort(stable=True))
    found = knn(pos.to(dtype), query.to(dtype), 20, batch=batch, query_batch=query_batch, backend=backend)
    assert_same(found, [order.where(squared < INF, -1), squared.sqrt()])


def test_features_whose_distances_overflow(backend):
    feat = torch.tensor([[3e38], [-3e38], [0.0]]).expand(3, 8)
    index, distance = knn(feat, feat[1:2], 4, backend=backend)
    assert (index.tolist(), distance.tolist()) == ([[1, 0, 2, -1]], [[0, INF, INF, INF]])


def test_a_real_scan_in_map_coordinates_matches_scipy(real_data):
    pos = torch.from_numpy(laspy.read(real_data / "lidarhd/train/coast.laz").xyz)
    tree = KDTree(pos.numpy())
    index, distance = knn(pos, pos, 16)
    assert_close(distance.numpy(), tree.query(pos.numpy(), 16)[0], rtol=1e-14, atol=0)
    assert_close((pos[index] - pos[:, None]).norm(dim=2), distance, rtol=1e-14, atol=0)
    balls = tree.query_ball_point(pos[::50].numpy(), 0.7777, return_sorted=True)
    assert ball_query(pos, pos[::50], 0.7777, 16).tolist() == [(ball + ball[:1] * 16)[:16] for ball in balls]


def test_dtypes_strides_and_gradients(backend):
    pos = torch.randn(3, 80).bfloat16().T.requires_grad_()
    batch = ragged([100, 60]).int()[::2]
    want = knn(wide := pos.detach().float().contiguous(), wide, 5, batch=batch.long(), backend=backend)
    assert_same(found := knn(pos, pos, np.int64(5), batch=batch, backend=backend), want)
    assert not found[1].requires_grad
    assert knn(wide, wide.double(), 1, backend=backend)[1].dtype == torch.float64


def everything(seed):
    feat = torch.randn(3000, 11, generator=torch.Generator().manual_seed(seed))
    pos, batch = feat[:, :3].round(decimals=1), ragged([2500, 0, 500])
    sample = pv_ops.furthest_point_sample(pos, 200, batch=batch)
    return [*searches(pos, pos, 0.3, 9, batch=batch), *knn(feat, feat, 9, batch=batch), sample]


def test_a_worker_on_one_thread_gives_the_same_bits():
    here = everything(0)
    loader = DataLoader([0], batch_size=None, collate_fn=everything, num_workers=1, timeout=300)
    assert_close(next(iter(loader)), here, rtol=0, atol=0)


def test_interpolation_weights_are_the_published_ones(backend):
    pos, batch = line(3, -2, 1, 9, 5), torch.tensor([0, 0, 0, 0, 1])
    options = {"batch": batch, "query_batch": torch.tensor([0, 0, 1, 2]), "backend": backend}
    index, weight = interpolation_weights(pos, line(0, 9, 1e30, 0), **options)
    assert index.tolist() == [[2, 1, 0], [3, 0, 2], [4, -1, -1], [-1, -1, -1]]
    assert_close(weight, torch.tensor([[0.734694, 0.183673, 0.081633], [1, 0, 0], [1, 0, 0], [0, 0, 0]]))
    out = interpolate(torch.tensor([[49.0], [0], [0], [2], [3]]), pos, line(0, 9, 1e30, 0), **options)
    assert_close(out, torch.tensor([[4.0], [2], [3], [0]]))


def test_interpolation_matches_the_reference(agree):
    pos, query = torch.rand(40, 3), torch.rand(200, 3)
    options = {"batch": ragged([38, 0, 2]), "query_batch": ragged([150, 10, 40])}
    agree(lambda backend, feat: interpolate(feat, pos, query, **options, backend=backend), torch.randn(40, 19))


def test_interpolation_compiles():
    feat, pos, query = torch.rand(3, 50, 3)
    assert_close(torch.compile(interpolate, backend="eager")(feat, pos, query), interpolate(feat, pos, query))


@pytest.mark.parametrize("search", [ball_query, radius_search])
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"pos": line(0, math.nan)}, ValueError, "pos has 1 points with a NaN"),
        ({"query": line(INF)}, ValueError, "query has 1 points with a NaN"),
        ({"pos": line(0, 1).long()}, TypeError, "pos must be floating"),
        ({"query": torch.zeros(1, 2)}, ValueError, "query must have shape"),
        ({"k": 0}, ValueError, "k must be at least 1"),
        ({"k": 2.0}, TypeError, "k must be an integer"),
        ({"radius": -1}, ValueError, "radius must be positive"),
        ({"radius": math.nan}, ValueError, "radius must be positive"),
        ({"radius": "1"}, TypeError, "radius must be a number"),
        ({"batch": ragged([1, 1])}, ValueError, "both batch and query_batch"),
        ({"query_batch": ragged([1])}, ValueError, "both batch and query_batch"),
        ({"batch": torch.tensor([1, 0]), "query_batch": ragged([1])}, ValueError, "batch must be sorted"),
        ({"batch": ragged([2]), "query_batch": ragged([2])}, ValueError, "query_batch must have shape"),
        ({"batch": ragged([2]), "query_batch": torch.tensor([-1])}, ValueError, "query_batch must lie in"),
    ],
)
def test_bad_arguments(backend, search, change, error, message):
    with pytest.raises(error, match=message):
        search(**{"pos": line(0, 1), "query": line(0), "radius": 1.0, "k": 2, "backend": backend} | change)


def test_shapes_that_do_not_fit(backend):
    with pytest.raises(ValueError, match="query must have shape"):
        knn(torch.zeros(2, 8), torch.zeros(2, 9), 1, backend=backend)
    with pytest.raises(ValueError, match="at least one column"):
        knn(torch.zeros(2, 0), torch.zeros(2, 0), 1, backend=backend)
    with pytest.raises(ValueError, match="feat must have shape"):
        interpolate(torch.zeros(1, 4), line(0, 1), line(0), backend=backend)
