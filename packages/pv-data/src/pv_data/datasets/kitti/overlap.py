"""Overlaps of pairs: row i of one array with row i of the other. What has no area or volume overlaps nothing."""

import numpy as np

from pv_data.datasets.kitti.boxes import turn

_CORNERS = np.array([[1, 0, 1], [-1, 0, 1], [-1, 0, -1], [1, 0, -1]]) / 2


def rectangle_overlaps(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """IoU of rectangles (N, 4), and the share of the second that the first covers."""
    sides = np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])
    shared = sides.clip(0).prod(1)
    areas = [(each[:, 2:] - each[:, :2]).prod(1) for each in (first, second)]
    return _iou(shared, *areas), _ratio(shared, areas[1])


def box_ious(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bird's-eye and 3D IoU of boxes (N, 7). A negative size counts as 0.

    Example:
        >>> cube = np.array([[0.0, 0, 0, 2, 2, 2, 0]])
        >>> [round(iou.item(), 4) for iou in box_ious(cube, cube + [1, 1, 0, 0, 0, 0, 0])]
        [0.3333, 0.1429]
    """
    size, other = first[:, 3:6].clip(0), second[:, 3:6].clip(0)
    offset = second[:, :3] - first[:, :3]
    reach = (np.hypot(size[:, 0], size[:, 1]) + np.hypot(other[:, 0], other[:, 1])) / 2
    near = np.hypot(offset[:, 0], offset[:, 2]) < reach

    # The second's footprint, seen from the first.
    corners = turn(_CORNERS * other[near][:, None, [0, 2, 1]], (second[near, 6] - first[near, 6])[:, None])
    corners += turn(offset[near], -first[near, 6])[:, None]
    area = np.zeros(len(first))
    area[near] = _area_within(corners[..., ::2], size[near, :2] / 2)

    footprints = size[:, :2].prod(1), other[:, :2].prod(1)
    area = area.clip(0, np.minimum(*footprints))
    height = ((size[:, 2] + other[:, 2]) / 2 - np.abs(offset[:, 1])).clip(0, np.minimum(size[:, 2], other[:, 2]))
    return _iou(area, *footprints), _iou(area * height, size.prod(1), other.prod(1))


def _area_within(corners: np.ndarray, half: np.ndarray) -> np.ndarray:
    """The area of anticlockwise quadrilaterals (N, 4, 2) within ±half (N, 2).

    Clamping an outline to the rectangle leaves a path that encloses just the shared area. It bends only where an edge
    crosses the line of a side. No test for inside or outside is made, so coincident edges are no special case.
    """
    half = half[:, None]
    edges = np.roll(corners, -1, 1) - corners
    with np.errstate(all="ignore"):  # an edge parallel to a side may be cut anywhere
        cuts = np.concatenate([(half - corners) / edges, (-half - corners) / edges, np.zeros_like(edges[..., :1])], 2)
    cuts = np.sort(np.nan_to_num(cuts).clip(0, 1))  # (N, 4, 5)
    path = (corners[:, :, None] + cuts[..., None] * edges[:, :, None]).reshape(len(corners), 20, 2).clip(-half, half)
    ahead = np.roll(path, -1, 1)
    return (path[..., 0] * ahead[..., 1] - path[..., 1] * ahead[..., 0]).sum(1) / 2


def _iou(shared: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _ratio(shared, first + second - shared)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)
