from contextlib import closing
from itertools import islice

import numpy as np
import pytest

from pv_data import LasReader, Preparation, Scan, TrainingSet, parse_classes, survey_files


def training_set(*paths):
    preparation = Preparation(9.6, ())
    data = TrainingSet(parse_classes(["ground=2", "wire=14"]), preparation)
    for path in paths:
        with LasReader(path) as file, closing(Scan(file, preparation)) as scan:
            data.add(scan)
    data.hold_out()
    return closing(data)


@pytest.fixture(scope="module")
def field():
    """Flat ground, with a short wire above it."""
    xyz = np.random.default_rng(0).uniform(0, [63.9, 63.9, 0], (30_000, 3))
    xyz[0], xyz[1:21] = 0, [[30 + i / 10, 30, 8] for i in range(20)]
    return xyz, np.where(xyz[:, 2] > 0, 14, 2)


def test_rare_classes_are_drawn_often_and_stay_in_training(write_las, field):
    with training_set(write_las(field[0], classification=field[1])) as data:
        assert 0.09 <= data.held_share <= 0.12
        assert data.class_points()[1] >= 16
        assert sum(14 in block.codes for block in islice(data.samples(0), 100)) >= 40


def test_training_never_sees_a_validation_point(write_las, field):
    xyz, codes = field
    with training_set(write_las(xyz, classification=codes)) as data:
        held = {core[1:] for core in data.held}
        marked = np.array([tuple(core) in held for core in (xyz[:, :2] // 6.4).astype(int).tolist()])
        marked &= (abs(xyz[:, :2] % 6.4 - 3.2) < 3.1).all(1) & (np.arange(len(xyz)) % 2 == 1)
    with training_set(write_las(xyz, classification=np.where(marked, 99, codes))) as data:
        assert {core[1:] for core in data.held} == held
        assert all(99 in block.codes[block.core] for block in data.validation())
        assert not any(99 in block.codes for block in islice(data.samples(0), 200))


def test_samples_repeat_from_their_seed(write_las, field):
    with training_set(write_las(field[0], classification=field[1])) as data:
        first, again, other = (next(data.samples(seed)).pos for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_the_survey_chooses_classes_block_and_fields(write_las):
    random = np.random.default_rng(0)
    xyz, codes = random.uniform(0, 59.9, (14_400, 3)), random.choice([0, 1, 2, 7, 12, 18, 65], 14_400)
    files = [write_las(xyz, 7, classification=codes, blue=codes, intensity=codes), write_las(xyz[:1], 6)]
    survey = survey_files(files)
    assert [str(c) for c in survey.classes(ignore=[1])] == ["ground=2", "code 65=65"]
    assert survey.preparation().block == pytest.approx(96 / (4 * 5 / 7) ** 0.5, abs=1)
    assert survey.preparation().fields == ("intensity",)
    assert survey_files(files[:1]).preparation().fields == ("intensity", "colour")


def test_overlapping_files_hold_out_the_same_places(write_las, field):
    xyz, codes = field
    strip = (xyz[:, :2] > 9.9).all(1)
    paths = write_las(xyz, classification=codes), write_las(xyz[strip], classification=codes[strip])
    with training_set(*paths) as data:
        first, second = ({core[1:] for core in data.held if core[0] == scan} for scan in (0, 1))
    assert second
    assert second == {(x, y) for x, y in first if min(x, y) >= 1}  # the strip starts in the second core
