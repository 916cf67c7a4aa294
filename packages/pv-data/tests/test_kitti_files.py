import math
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pv_data import PointDataError
from pv_data.datasets.kitti import results as results_module
from pv_data.datasets.kitti.calibration import read_calibration
from pv_data.datasets.kitti.detections import read_detections
from pv_data.datasets.kitti.images import read_image_size, read_image_sizes
from pv_data.datasets.kitti.labels import read_labels
from pv_data.datasets.kitti.results import write_results
from pv_data.datasets.kitti.splits import read_split
from pv_data.datasets.kitti.velodyne import read_velodyne

CAR = "Car 0.10 1 2.04 300 170 620 370 1.50 1.60 4.00 -1.00 1.75 8.00 1.90"
LIST = "data/training/image_2/000008.png 2 0.9 300 170 620 370\nC:\\my data\\000003.png 1 1e-07 1 2 3 4\n"
CALIBRATION = (
    "P2: 100 0 50 200 0 100 40 0 0 0 1 0\nR0_rect: 0 1 0 -1 0 0 0 0 1\nTr_velo_to_cam: 0 0 1 0 0 -1 0 0 1 0 0 2\n"
)


def labels(path):
    return read_labels(path, 8)


def detections(path):
    return read_detections(path, [3, 8])


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (path := tmp_path / "000008.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("text", [CAR, "\ufeff\r\n" + CAR.upper().replace(" ", " \t") + "\r\n\r\n"])
def test_a_label_gives_the_middle_of_its_box_and_its_length_first(saved, text):
    (car,) = labels(saved(text))
    assert car[["frame", "type", "truncation", "occlusion"]].tolist() == (8, 0, 0.1, 1)
    assert (car["rectangle"].tolist(), car["box"].tolist()) == ([300, 170, 620, 370], [-1, 1, 8, 4, 1.6, 1.5, 1.9])


def test_calibration_worked_by_hand(saved):
    calibration = read_calibration(saved(CALIBRATION))
    pos = calibration.to_camera(np.array([[8.0, -1, 3]]))
    assert (pos.tolist(), calibration.to_pixels(pos).tolist()) == ([[1, -3, 10]], [[80, 10]])
    assert calibration.bearing(np.array(160)) == pytest.approx(math.pi / 4)


def test_detections_are_sorted_by_frame_and_limited_to_those_asked_for(saved):
    assert detections(saved(LIST))[["frame", "type", "score"]].tolist() == [(3, 1, 1e-7), (8, 0, 0.9)]
    assert read_detections(saved(LIST), [8, 9])["rectangle"].tolist() == [[300, 170, 620, 370]]


def test_results_are_written_in_kittis_format_and_serve_as_detections(saved, tmp_path):
    cars = np.repeat(labels(saved(CAR)), 2)
    cars["frame"], cars["score"], cars["box"][:, 6] = [8, 3], [0.123456789, 1e-9], [1.9 + math.tau, -4]
    write_results(folder := tmp_path / "new" / "results", [3, 5, 8], cars)
    assert [path.name for path in folder.iterdir()] == ["data"]
    assert (folder / "data" / "000005.txt").read_text() == ""
    fields = (folder / "data" / "000008.txt").read_text().split()
    assert fields[:4] == ["Car", "-1", "-1", "-10"]
    assert list(map(float, fields[4:])) == [*map(float, CAR.split()[4:]), 0.123456789]
    read = read_detections(folder, [3, 4, 5, 8])
    assert_array_equal(read["score"], [1e-9, 0.123456789])
    assert_allclose(read["box"][:, 6], [math.tau - 4, 1.9], atol=1e-6)
    with pytest.raises(PointDataError, match="already exists"):
        write_results(folder, [3], cars[:0])


def test_interrupted_results_leave_nothing(saved, tmp_path, monkeypatch):
    cars = labels(saved(CAR))
    monkeypatch.setattr(results_module, "format_results", lambda objects: str(1 / (1 - len(objects))))
    with pytest.raises(ZeroDivisionError):
        write_results(tmp_path / "out", [3, 8], cars)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        (labels, f"\n{CAR} 0.9", "line 2: expected a type and 14 numbers"),
        (labels, CAR.replace(" ", ","), "separated by spaces"),
        (labels, CAR.replace("Car", "Bus"), "unknown type 'Bus'"),
        (labels, CAR.replace("8.00", "nan"), "not finite"),
        (labels, CAR.replace("8.00", "8,00"), "'8,00'"),
        (lambda path: detections(path.parent), CAR, "14 numbers and a score"),
        (detections, LIST.replace(" 2 0.9", " 0 0.9"), "expected class 1"),
        (detections, LIST.replace("620 370", "20 30"), "left, top, right, bottom"),
        (detections, LIST.replace("training", "testing"), "is in testing/"),
        (detections, "000009.png 1 1 1 2 3 4", "no detection in any of the 2 frames"),
        (read_calibration, CALIBRATION.replace("R0", "R1"), "lacks R0_rect"),
        (read_calibration, CALIBRATION[:-3], "line 3: expected 12 numbers"),
        (read_calibration, CALIBRATION * 2, "P2 is given twice"),
        (read_calibration, CALIBRATION.replace("100", "0"), "P2 is singular"),
        (read_split, "frame\n1", "line 1: expected a frame id"),
        (read_split, "1 2", "one frame id on each line"),
        (read_split, "1\n000001", "000001 more than once"),
        (read_split, "\n", "no frame"),
        (read_image_sizes, "1 0 375", "positive"),
        (read_image_sizes, "1 9 9\n1 9 8", "another size"),
        (read_image_size, b"\x89PNG", "cannot identify"),
        (read_velodyne, bytes(20), "cut short"),
        (read_velodyne, np.float32([1, 2, np.inf, 0]).tobytes(), "not finite"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(saved, read, content, cause):
    with pytest.raises(PointDataError, match=rf"000008\.txt: .*{re.escape(cause)}"):
        read(saved(content))
