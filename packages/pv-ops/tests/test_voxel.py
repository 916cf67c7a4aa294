import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import pv_ops

sizes = st.lists(st.integers(0, 80), min_size=1, max_size=4).filter(lambda sizes: sizes[-1])


def ragged(sizes):
    """Points in and around the unit cube, half of them on voxel centres and borders."""
    unit = torch.rand(sum(sizes), 3) * 1.2 - 0.1
    unit[::2] = (unit[::2] * 16).round() / 16
    return unit, torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))


def test_cells_by_hand(backend):
    pos = torch.tensor([[-1, 0, 0], [1, 0, 0], [0, 0, 0], [0, 0.25, 0], [0, -0.25, 0]])
    grid = pv_ops.voxel_grid(pv_ops.to_unit_cube(7 + 3 * pos), 4, backend=backend)
    assert grid.nearest.flatten().tolist() == [x * 16 + 2 * 4 + 2 for x in (0, 3, 2, 2, 2)]  # 1.5 and 2.5 give 2
    assert grid.corners[3].tolist() == [42, 42, 46, 46] * 2
    assert grid.weights[3].tolist() == [0.5, 0, 0.5, 0, 0, 0, 0, 0]


def test_unit_cube_treats_each_cloud_alone():
    pos, batch = torch.tensor([[0.0, 0, 0], [1, 0, 0], [9, 9, 9], [9, 9, 9]]), torch.tensor([0, 0, 2, 2])
    assert pv_ops.to_unit_cube(pos, batch)[:, 0].tolist() == [0, 1, 0.5, 0.5]
    assert pv_ops.to_unit_cube(pos, batch, normalize=False)[:, 0].tolist() == [0.25, 0.75, 0.5, 0.5]


def test_voxelize_averages_and_nearest_reads_back(backend):
    unit, batch = ragged([60, 1, 40])
    feat, grid = torch.randn(101, 3), pv_ops.voxel_grid(unit, 3, batch, backend=backend)
    cell = torch.cat([batch[:, None], (unit * 3).clamp(0, 2).round()], 1)
    want = torch.stack([feat[(cell == own).all(1)].mean(0) for own in cell])
    voxels = pv_ops.voxelize(feat, grid, backend=backend)
    torch.testing.assert_close(pv_ops.devoxelize(voxels, grid, mode="nearest", backend=backend), want)


def test_trilinear_equals_grid_sample(backend):
    unit, _ = ragged([300])
    grid, some = pv_ops.voxel_grid(unit, 8, backend=backend), pv_ops.cover(torch.randint(512, (400,)), 1, 8)
    feat = torch.randn(len(some), 5)
    dense = torch.zeros(512, 5).index_put((some.keys,), feat).T.reshape(1, 5, 8, 8, 8)
    where = (2 * (unit * 8).clamp(0, 7) / 7 - 1).flip(1)[None, None, None]
    want = F.grid_sample(dense, where, align_corners=True).flatten(0, 3).T
    torch.testing.assert_close(pv_ops.devoxelize(feat, grid, some, backend=backend), want)


@given(sizes, st.integers(1, 9), st.integers(0, 2), st.sampled_from([1, 3, 5]))
def test_numba_tables_equal_reference(sizes, resolution, reach, kernel_size):
    unit, batch = ragged(sizes)

    def tables(backend):
        grid = pv_ops.voxel_grid(unit, resolution, batch, backend=backend)
        near = pv_ops.cover(grid.nearest, len(sizes), resolution, reach, backend=backend)
        table = pv_ops.kernel_map(grid.occupied, near, kernel_size, backend=backend)
        return grid.nearest, grid.corners, grid.weights, vars(grid.occupied), vars(near), table

    torch.testing.assert_close(tables("numba"), tables("reference"), rtol=0, atol=1e-6)


@given(sizes, st.sampled_from(["trilinear", "nearest"]))
def test_round_trip_gradients(agree, sizes, mode):
    unit, batch = ragged(sizes)
    grid = pv_ops.voxel_grid(unit, 4, batch)
    agree(
        lambda b, x: pv_ops.devoxelize(pv_ops.voxelize(x, grid, backend=b), grid, mode=mode, backend=b),
        torch.randn(len(unit), 7),
    )


@pytest.mark.parametrize(
    ("unit", "batch", "resolution", "message"),
    [
        ([[0.0, torch.nan, 0.0]], [0], 4, "1 points with a NaN"),
        ([[0.0, 0.0]], [0], 4, "must have shape"),
        ([[0.0] * 3] * 2, [1, 0], 4, "sorted"),
        ([[0.0] * 3], [-1], 4, "must lie in"),
        ([[0.0] * 3], [0], 0, "resolution"),
        ([[0.0] * 3], [0], 2000, "resolution"),
    ],
)
def test_bad_points(backend, unit, batch, resolution, message):
    with pytest.raises(ValueError, match=message):
        pv_ops.voxel_grid(torch.tensor(unit), resolution, torch.tensor(batch), backend=backend)
