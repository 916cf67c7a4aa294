import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from shapely import affinity, box

from pv_data.datasets.kitti.overlap import box_ious, rectangle_overlaps

# Round values make edges coincide and corners touch.
places = st.one_of(st.integers(-4, 4).map(lambda n: n / 2), st.floats(-3, 3))
sizes = st.one_of(st.integers(0, 4).map(float), st.floats(0.01, 5))
headings = st.one_of(st.integers(-8, 8).map(lambda n: n * math.pi / 4), st.floats(-7, 7))
boxes = st.tuples(places, places, places, sizes, sizes, sizes, headings)


def by_shapely(first, second):
    def footprint(x, y, z, length, width, height, heading):
        upright = box(-length / 2, -width / 2, length / 2, width / 2)
        return affinity.translate(affinity.rotate(upright, -heading, (0, 0), use_radians=True), x, z)

    a, b = footprint(*first), footprint(*second)
    if not a.area or not b.area:
        return 0, 0
    area = a.intersection(b, grid_size=1e-11).area  # without a grid, GEOS can fail on edges that nearly coincide
    top = max(first[1] - first[5] / 2, second[1] - second[5] / 2)
    bottom = min(first[1] + first[5] / 2, second[1] + second[5] / 2)
    volume = area * max(bottom - top, 0)
    return area / (a.area + b.area - area), volume and volume / (a.area * first[5] + b.area * second[5] - volume)


def ious(first, second):
    return [iou.item() for iou in box_ious(np.array([first], float), np.array([second], float))]


@settings(max_examples=300)
@given(boxes, boxes)
def test_boxes_overlap_as_shapely_says(first, second):
    assert ious(first, second) == pytest.approx(by_shapely(first, second), abs=1e-7)


@given(boxes, st.sampled_from([0, 1e-15, 1e-9, math.pi, -math.tau]))
@example((30.1, 1, 70.3, 3.9, 1.6, 1.5, 0.3), 0)
def test_a_box_overlaps_itself_wholly_unless_it_is_flat(first, turn):
    expected = [float(min(first[3:5]) > 0), float(min(first[3:6]) > 0)]
    assert ious(first, (*first[:6], first[6] + turn)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ((0, 0, 0, 2, 2, 2, math.pi / 4), [0.5**0.5] * 2),  # an octagon
        ((0.2, 0, 0, 1, 1, 1, 0.3), [1 / 4, 1 / 8]),  # nested
        ((2, 0, 0, 2, 2, 2, 0), [0, 0]),  # side by side
        ((2, 0, 2, 2, 2, 2, 0), [0, 0]),  # corner to corner
        ((0, 2, 0, 2, 2, 2, 0), [1, 0]),  # stacked
        ((0, 0, 0, -2, -2, 2, 0), [0, 0]),
    ],
)
def test_overlaps_with_a_cube_worked_by_hand(second, expected):
    cube = 0, 0, 0, 2, 2, 2, 0
    assert ious(cube, second) == pytest.approx(expected)
    assert ious(second, cube) == pytest.approx(expected)


def test_rectangles_give_iou_and_cover():
    second = np.array([[2.0, 0, 6, 2], [5, 5, 6, 6], [1, 1, 1, 1]])
    iou, cover = rectangle_overlaps(np.array([[0.0, 0, 4, 4]] * 3), second)
    assert (iou.tolist(), cover.tolist()) == ([0.2, 0, 0], [0.5, 0, 0])
