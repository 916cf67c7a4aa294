from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pv_data import LasReader, PointDataError, Preparation, Scan, buckets, scan
from pv_data.blocks import CORE

PREPARATION = Preparation(4.8, ("intensity",))  # cells of 5 cm


def network_input(path):
    """For each usable point: its own features, then the size and mean position of the block that labels it."""
    with LasReader(path) as file, closing(Scan(file, PREPARATION)) as source:
        seen, times = np.zeros((file.points, PREPARATION.channels + 7)), np.zeros(file.points, int)
        for region in source.regions():
            thinned, cores = np.zeros((len(region.points), seen.shape[1])), np.zeros(len(region.points), int)
            for block in region.blocks(PREPARATION):
                whole = np.broadcast_to([len(block.pos), *block.pos.mean(0)], (len(block.pos), 4))
                thinned[block.rows[block.core]] = np.hstack([block.pos, block.feat, whole])[block.core]
                cores[block.rows[block.core]] += 1
            seen[region.sources] = thinned[region.owner]
            times[region.sources] += cores[region.owner]
    return seen, times


@pytest.fixture(scope="module")
def cloud():
    random = np.random.default_rng(0)
    return {
        "xyz": random.uniform(0, [40, 30, 2], (20_000, 3)).round(2),
        "intensity": random.integers(1, 99, 20_000),
    }


@given(st.integers(1, 300), st.sampled_from([0, 0.04, 3.2, 60, 1e5]), st.sampled_from([0.01, 0.8]))
def test_every_point_is_labelled_once(write_las, points, extent, grid):
    xyz = (np.random.default_rng(points).uniform(-extent, extent, (points, 3)) / grid).round() * grid
    seen, times = network_input(write_las(xyz))
    assert (times == 1).all()
    assert np.isfinite(seen).all()


def test_thinned_points_stand_for_their_own_cell(write_las):
    xyz = np.random.default_rng(0).uniform(0, 0.5, (9000, 3)).round(2)
    with LasReader(write_las(xyz)) as file, closing(Scan(file, PREPARATION)) as source:
        [region] = source.regions()
    assert len(region.points) < 2600
    away = np.abs(region.points["pos"][region.owner] * 0.05 - xyz[region.sources])
    assert (away <= [0.05, 0.05, 0.025]).all()


def test_region_size_and_spilling_change_nothing(write_las, cloud, monkeypatch):
    path = write_las(**cloud)
    want, _ = network_input(path)
    monkeypatch.setattr(scan, "REGION", 2 * CORE)
    monkeypatch.setattr(buckets, "MEMORY_BYTES", 1)
    chunks = LasReader.chunks
    monkeypatch.setattr(LasReader, "chunks", lambda self: chunks(self, 3001))
    np.testing.assert_array_equal(network_input(path)[0], want)


def test_place_order_and_noise_change_nothing(write_las, cloud):
    want, _ = network_input(write_las(**cloud))
    order = np.random.default_rng(1).permutation(20_000)
    strays = np.random.default_rng(2).uniform(-100, 100, (300, 3))
    moved = write_las(
        np.vstack([strays, cloud["xyz"][order]]) + np.array([-654_321.01, 6_543_210.98, 1234.56]),
        intensity=np.r_[np.full(300, 60_000), cloud["intensity"][order]],
        classification=np.r_[np.repeat([7, 18, 2], 100), np.zeros(20_000, int)],
        withheld=np.arange(20_300) // 100 == 2,
    )
    got, times = network_input(moved)
    np.testing.assert_array_equal(got[300:], want[order])
    assert not times[:300].any()


def test_blocks_have_context_from_across_their_borders(write_las, cloud):
    seen, _ = network_input(write_las(**cloud))
    inner = ((cloud["xyz"][:, :2] > 5) & (cloud["xyz"][:, :2] < 25)).all(1)
    assert seen[inner, -4].mean() == pytest.approx(20_000 / 1200 * 4.8**2, rel=0.05)
    assert np.abs(seen[:, :2]).max() <= 1 / 3 + 1e-6


def test_a_missing_field_is_named(write_las):
    with (
        LasReader(write_las(np.zeros((1, 3)))) as file,
        pytest.raises(PointDataError, match="no red, green, blue"),
    ):
        Scan(file, Preparation(20, ("colour",)))
