import laspy
import numpy as np
import pytest

from pv_data.errors import PointDataError
from pv_data.synthetic import generate_tile


@pytest.fixture(scope="module")
def tile(tmp_path_factory):
    path = tmp_path_factory.mktemp("synthetic") / "tile.LAZ"
    generate_tile(path, seed=0)
    return laspy.read(path)


def test_format_extent_and_density(tile):
    header = tile.header
    assert (str(header.version), header.point_format.id, header.are_points_compressed) == ("1.4", 6, True)
    assert header.scales.tolist() == [0.01] * 3
    assert header.mins[1] > 1e6
    assert (header.maxs - header.mins)[:2] == pytest.approx(100, abs=0.1)
    assert len(tile) == pytest.approx(100_000, rel=0.15)


def test_returns_of_a_pulse_count_downwards(tile):
    _, first, pulse, count = np.unique(tile.gps_time, True, True, True)
    assert count.max() == 4
    assert np.array_equal(tile.number_of_returns, count[pulse])
    assert np.array_equal(tile.return_number, np.arange(len(tile)) - first[pulse] + 1)
    assert np.diff(tile.z)[np.diff(pulse) == 0].max() < 0.25  # range noise


@pytest.mark.parametrize("field", ["Z", "intensity", "return_number", "number_of_returns"])
def test_no_single_field_separates_the_classes(tile, field):
    values = np.array(tile[field])
    shares = [np.histogram(values[tile.classification == c], 30, (0, values.max()))[0] for c in (2, 5, 6)]
    shares = np.array([share / share.sum() for share in shares])
    assert shares.max(axis=0).sum() / 3 < 0.85  # balanced accuracy of the best guess per bin


@pytest.mark.parametrize("seed", range(20))
def test_small_tiles_have_every_class(tmp_path, seed):
    generate_tile(tmp_path / "a.las", seed=seed, size=30 + seed % 2 * 2 * seed, density=4)
    assert np.unique(laspy.read(tmp_path / "a.las").classification).tolist() == [2, 5, 6]


def test_the_seed_decides_the_bytes(tmp_path):
    for name, seed in [("a.las", 1), ("b.las", 1), ("c.las", 2)]:
        generate_tile(tmp_path / name, seed=seed, size=10)
    a, b, c = (path.read_bytes() for path in sorted(tmp_path.iterdir()))
    assert a == b != c


def test_bad_arguments(tmp_path):
    with pytest.raises(ValueError, match="must be positive"):
        generate_tile(tmp_path / "a.las", seed=0, size=0)
    with pytest.raises(PointDataError, match="must end in"):
        generate_tile(tmp_path / "a.ply", seed=0)
