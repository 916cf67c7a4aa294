"""Geometry on a GPU, or on its emulator, against the references on the CPU."""

import pytest
import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

import pv_ops

pytestmark = pytest.mark.gpu
few = settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
sizes = st.lists(st.sampled_from([0, 1, 2, 31, 32, 33, 70]), min_size=1, max_size=4)


def batch_of(sizes):
    return torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))


def points(count, axes=3):
    """Half of them on a lattice, for ties and copies."""
    pos = torch.rand(count, axes) * 1.2 - 0.1
    pos[::2] = (pos[::2] * 4).round() / 4
    return pos


@pytest.fixture(params=["cuda", "reference"])
def same(request, gpu):
    """Require run(backend, *inputs) to give on the GPU what the reference gives on the CPU."""

    def check(run, *inputs, atol=0.0):
        got = run(request.param, *(tensor.to(gpu) for tensor in inputs))
        assert_close(tree_map_only(torch.Tensor, torch.Tensor.cpu, got), run("reference", *inputs), rtol=0, atol=atol)

    return check


@few
@given(sizes, st.booleans())
@example([5000, 3], True)
def test_unit_cube(same, sizes, normalize):
    def run(backend, pos, batch):
        return pv_ops.to_unit_cube(pos, batch, normalize=normalize, backend=backend)

    same(run, 100 + 3 * points(sum(sizes)), batch_of(sizes), atol=2e-7)  # a GPU's norm may differ in the last bit


@few
@given(sizes, st.integers(1, 9), st.sampled_from([0, 1, 2, 20]), st.sampled_from([1, 3, 5]), st.booleans())
def test_voxel_tables(same, sizes, resolution, reach, kernel_size, padded):
    def run(backend, unit, batch):
        options = {"padded": padded, "backend": backend}
        grid = pv_ops.voxel_grid(unit, resolution, batch, clouds=len(sizes), **options)
        near = pv_ops.cover(grid.occupied.keys, len(sizes), resolution, reach, **options)
        table = pv_ops.kernel_map(grid.occupied, near, kernel_size, backend=backend)
        return vars(grid) | {"occupied": vars(grid.occupied)}, vars(near), table

    same(run, points(sum(sizes)), batch_of(sizes), atol=2e-7)


@few
@given(sizes, st.integers(1, 4), st.integers(1, 3), st.integers(0, 2))
def test_sparse_tables(same, sizes, kernel_size, stride, padding):
    def run(backend, pos, batch):
        cells = pv_ops.grid_subsample(pos, 0.25, batch=batch, backend=backend)
        coords, options = cells.coords * torch.tensor([1, -1, 1], device=pos.device), {"backend": backend}
        down = pv_ops.strided_map(coords, kernel_size, stride, padding, batch=cells.batch, **options)
        around = pv_ops.submanifold_map(coords, kernel_size | 1, batch=cells.batch, **options)
        return cells, down, around, pv_ops.transposed_map(down.table, len(coords), **options)

    same(run, points(sum(sizes)) - 0.5, batch_of(sizes), atol=1e-7)


def searches(k, radius):
    def run(backend, pos, query, batch, query_batch):
        options = {"batch": batch, "query_batch": query_batch, "backend": backend}
        found = [pv_ops.knn(pos, query, k, **options)]
        if pos.shape[1] == 3:
            found += [search(pos, query, radius, k, **options) for search in (pv_ops.radius_search, pv_ops.ball_query)]
        return found

    return run


@few
@given(sizes, st.sampled_from([1, 5, 32, 33, 70]), st.sampled_from([0.01, 0.25, 9.0]), st.sampled_from([2, 3, 3, 9]))
@example([0], 2, 1.0, 3)
@example([70, 0, 33], 70, 0.5, 3)
def test_searches(same, sizes, k, radius, axes):
    queries = [(size + 3) % 5 for size in sizes]
    inputs = points(sum(sizes), axes), points(sum(queries), axes), batch_of(sizes), batch_of(queries)
    same(searches(k, radius), *inputs, atol=3e-7)  # the CPU's vector square root is not exactly rounded


@pytest.mark.parametrize("kind", ["spread", "copies", "outlier", "overflow"])
def test_searches_in_a_deep_tree(same, kind):
    pos, batch = points(35_000), batch_of([900, 34_100])
    if kind == "copies":
        pos[:] = 7
    pos[950] = {"outlier": 1e4, "overflow": 1e30}.get(kind, 0.5)
    picked = torch.tensor([0, 899, 900, 950, 20_000, 34_999])
    same(lambda *args: [out[0] for out in searches(40, 0.05)(*args)[:2]], pos, pos[picked], batch, batch[picked])
    same(lambda *args: searches(8, 0.3)(*args)[2], pos, pos[picked], batch, batch[picked])


def test_the_tree_keeps_its_boxes_small(gpu):
    """Searches stay exact with any boxes, and only get slow."""
    from pv_ops.neighbours._cuda import _tree

    pos = torch.cat([torch.rand(4096, 3), 1000 * torch.rand(4096, 3) - 1e6]).to(gpu)
    lows, highs, *_ = _tree(pos, torch.tensor([0, 4096, 8192], device=gpu))
    first, second = (highs[:256, :3] - lows[8192:8448, :3]).split(128)
    assert max(first.prod(1).sum(), (second / 1000).prod(1).sum()) < 4  # 128 boxes in each cube


def sample(backend, pos, batch, counts):
    return pv_ops.furthest_point_sample(pos, counts, batch=batch, backend=backend)


@few
@given(sizes)
def test_furthest_points(same, sizes):
    same(sample, points(sum(sizes)), batch_of(sizes), torch.randint(40, (len(sizes),)))


@pytest.mark.parametrize("sizes", [[3000], [20_000], [9000, 0, 5, 17_000, 2, 1], [9000] * 7], ids=str)
def test_furthest_points_by_teams_of_blocks(same, sizes):
    same(sample, points(sum(sizes)), batch_of(sizes), torch.full((len(sizes),), 40 // len(sizes)))


def test_furthest_points_beyond_the_registers(same, gpu):
    count = 9000 * pv_ops._gpu.processors(gpu)
    pos = points(count)
    pos[-50:] *= 3
    same(sample, pos, batch_of([count]), torch.tensor([6]))
