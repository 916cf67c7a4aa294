from collections import defaultdict
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pv_ops import table_conv
from pv_ops.sparse import grid_subsample, strided_map, submanifold_map, transposed_map

SHAPES = [(2, 2, 0), (3, 2, 1), (3, 1, 1), (2, 3, 0), (3, 3, 4)]  # kernel size, stride, padding
SHIFT = 12  # a multiple of every stride, which moves the voxels well inside a dense grid


def voxels(count, side, clouds=2):
    """Distinct voxels around the origin, shuffled within each cloud."""
    keys = torch.randperm(clouds * side**3)[:count]
    batch, *axes = torch.unravel_index(keys[(keys // side**3).argsort(stable=True)], (clouds, side, side, side))
    return torch.stack(axes, 1) - side // 2, batch


def dense(feat, coords, batch, side):
    grid = feat.new_zeros(2, side, side, side, feat.shape[1])
    grid[batch, *coords.T] = feat
    return grid.movedim(4, 1)


def read(grid, coords, batch):
    return grid.movedim(1, 4)[batch, *coords.T]


def assert_same(got, want):
    assert_close(got, want, rtol=0, atol=0)


@pytest.mark.parametrize("size", [1, 3, 5])
def test_submanifold_equals_conv3d(backend, size):
    coords, batch = voxels(150, 7)
    feat, kernel = torch.randn(150, 3).double(), torch.randn(4, 3, size, size, size).double()
    table = submanifold_map(coords, size, batch=batch, backend=backend)
    want = F.conv3d(dense(feat, coords + 3, batch, 7), kernel, padding=size // 2)
    assert_close(table_conv(feat, kernel.flatten(2).permute(2, 1, 0), table), read(want, coords + 3, batch))


@pytest.mark.parametrize(("size", "stride", "padding"), SHAPES)
def test_strided_and_transposed_equal_conv3d_and_its_transpose(backend, size, stride, padding):
    coords, batch = voxels(60, 8)
    feat, kernel = torch.randn(60, 3).double(), torch.randn(4, 3, size, size, size).double()
    down = strided_map(coords, size, stride, padding, batch=batch, backend=backend)
    inputs, outputs = (coords + SHIFT, batch), (down.coords + SHIFT // stride, down.batch)

    reached = F.conv3d(dense(feat.abs(), *inputs, 24), kernel.abs(), None, stride, padding)[:, 0]
    assert_same(torch.column_stack(outputs[::-1]), reached.nonzero())
    out = table_conv(feat, kernel.flatten(2).permute(2, 1, 0), down.table)
    assert_close(out, read(F.conv3d(dense(feat, *inputs, 24), kernel, None, stride, padding), *outputs))

    back = table_conv(out, kernel.flatten(2).permute(2, 0, 1), transposed_map(down.table, 60, backend=backend))
    want = F.conv_transpose3d(dense(out, *outputs, reached.shape[1]), kernel, None, stride, padding)
    assert_close(back, read(want, *inputs))


@given(st.integers(0, 600), st.integers(1, 20), st.integers(1, 4), st.sampled_from(SHAPES))
def test_numba_maps_equal_reference(count, side, clouds, shape):
    coords, batch = voxels(count, side, clouds)
    results = []
    for backend in "numba", "reference":
        down = strided_map(coords.int(), *shape, batch=batch.int(), backend=backend)
        back = transposed_map(down.table, len(coords), backend=backend)
        results.append([submanifold_map(coords, batch=batch, backend=backend), *down, back])
    assert_same(*results)


def test_far_voxels_up_to_the_limit(backend):
    near, _ = voxels(40, 4, 1)
    coords = torch.cat([near, near + torch.tensor([2**21 - 8, 2**21 - 8, 2**20 - 8])])[torch.randperm(80)] - 2**60
    rows = {tuple(voxel): row for row, voxel in enumerate(coords.tolist())}
    want = [[rows.get((x + i, y + j, z + k), -1) for i, j, k in product((-1, 0, 1), repeat=3)] for x, y, z in rows]
    assert submanifold_map(coords, backend=backend).tolist() == want
    assert_same(strided_map(coords, backend=backend).coords, (coords // 2).unique(dim=0))
    with pytest.raises(ValueError, match="63 bits of at most 62"):
        submanifold_map(coords, batch=torch.arange(80) // 40, backend=backend)


@pytest.mark.parametrize("build", [submanifold_map, strided_map])
def test_bad_voxels(backend, build):
    coords = torch.tensor([[1, -2, 3], [0, 0, 0], [1, -2, 3]])
    build(coords, batch=torch.tensor([0, 0, 1]), backend=backend)
    for error, message, arguments in [
        (ValueError, r"\[1, -2, 3\] twice", {"coords": coords}),
        (ValueError, "sorted", {"coords": coords, "batch": torch.tensor([1, 0, 0])}),
        (ValueError, "shape", {"coords": coords[:, :2]}),
        (ValueError, "within 2", {"coords": torch.full((1, 3), 2**63 - 1)}),
        (ValueError, "kernel_size", {"coords": coords[:2], "kernel_size": 0}),
        (TypeError, "kernel_size", {"coords": coords[:2], "kernel_size": (3, 3, 3)}),
        (TypeError, "int32 or int64", {"coords": coords.float()}),
    ]:
        with pytest.raises(error, match=message):
            build(**arguments, backend=backend)


def test_a_submanifold_kernel_needs_a_centre():
    with pytest.raises(ValueError, match="odd"):
        submanifold_map(torch.zeros(1, 3).long(), 2)


def test_bad_tables(backend):
    with pytest.raises(ValueError, match="must lie in"):
        transposed_map(torch.tensor([[2]]), 2, backend=backend)
    with pytest.raises(ValueError, match="twice"):
        transposed_map(torch.tensor([[1], [1]]), 2, backend=backend)


def test_unchecked_tables_stay_inside_the_buffers():
    table = torch.tensor([[2, -7], [2**31 - 1, 0], [-(2**31), -1]])
    assert transposed_map(table, 2, check=False).tolist() == [[-1, 1], [-1, -1]]


def test_subsample_equals_a_dictionary_of_cells(backend):
    pos, feat, batch = torch.randn(500, 3), torch.randn(500, 2, requires_grad=True), torch.arange(500) // 200 * 2
    members = defaultdict(list)
    for point, key in enumerate(torch.column_stack([batch, (pos / 0.7).floor()]).tolist()):
        members[tuple(key)].append(point)
    keys, groups = zip(*sorted(members.items()), strict=True)

    cells = grid_subsample(pos, 0.7, batch=batch, backend=backend)
    assert_same(torch.column_stack([cells.batch, cells.coords]), torch.tensor(keys).long())
    assert_close(cells.pos, torch.stack([pos[group].mean(0) for group in groups]))
    assert [(cells.cell == row).nonzero()[:, 0].tolist() for row in range(len(keys))] == list(groups)
    for name, reduce in {"mean": torch.mean, "max": torch.amax, "sum": torch.sum}.items():
        got, want = cells.pool(feat, name, backend=backend), torch.stack([reduce(feat[group], 0) for group in groups])
        assert_close(got, want)
        assert_close(torch.autograd.grad(got, feat, want), torch.autograd.grad(want, feat, want))


@given(
    st.integers(0, 900),
    st.sampled_from([0.05, 1, 30]),
    st.sampled_from([torch.bfloat16, torch.float32, torch.float64]),
    st.sampled_from([0, 2e4, 1e12]),
)
def test_numba_subsample_equals_reference(count, size, dtype, outlier):
    pos, batch = torch.randn(3, count).to(dtype).T, torch.randint(3, (count,)).sort().values
    pos[:1] += outlier
    assert_same(*(grid_subsample(pos, size, batch=batch, backend=backend) for backend in ("numba", "reference")))


def test_map_coordinates_stay_exact_in_any_batch(backend):
    point = torch.tensor([770_500.123, 6_277_550.789, 21.3], dtype=torch.float64)
    pos = torch.cat([point.expand(1000, 3), point[None] + 0.001, torch.zeros(1, 3)])
    assert_same(grid_subsample(pos[:-1], 0.0005, backend=backend).pos, pos[999:1001])
    assert_same(grid_subsample(pos, 0.0005, batch=torch.arange(1002) // 1001, backend=backend).pos, pos[999:])


def test_bad_subsamples(backend):
    pos = torch.ones(2, 3)
    for size in 0, -1, torch.nan, torch.inf, 1e-60:
        with pytest.raises(ValueError, match="size must be positive"):
            grid_subsample(pos, size, backend=backend)
    with pytest.raises(ValueError, match="NaN or infinite"):
        grid_subsample(pos * torch.nan, 1, backend=backend)
    with pytest.raises(ValueError, match="within 2"):
        grid_subsample(pos * 1e30, 1e-30, backend=backend)
    with pytest.raises(ValueError, match="shape"):
        grid_subsample(pos, 1, backend=backend).pool(torch.ones(3, 1))
    with pytest.raises(ValueError, match="reduce must"):
        grid_subsample(pos, 1, backend=backend).pool(pos, "median")
