"""The random changes of training, after Frustum PointNets."""

import numpy as np

from pv_data.datasets.kitti.frustums import Frustum

COPIES = 5


def perturb(objects: np.ndarray) -> np.ndarray:
    """COPIES of each object, its 2D box moved by up to a tenth of each side, and each side scaled by as much.

    The objects are sorted by frame, and a frame's copies depend on that frame alone.
    """
    copies = np.repeat(objects, COPIES)
    frames, counts = np.unique(copies["frame"], return_counts=True)
    draws = [np.random.default_rng(f).uniform(-0.1, 0.1, (n, 4)) for f, n in zip(frames, counts, strict=True)]
    move, stretch = np.hsplit(np.concatenate([np.empty((0, 4)), *draws]), 2)
    low, high = np.hsplit(copies["rectangle"], 2)
    middle, half = (low + high) / 2 + move * (high - low), (1 + stretch) * (high - low) / 2
    copies["rectangle"] = np.hstack([middle - half, middle + half])
    return copies


def augment(frustum: Frustum, random: np.random.Generator, *, constant_shift: bool = False) -> Frustum:
    """Mirror x in half of the frustums, and shift z by noise of 5 % of d, the box's distance from the z axis.

    The published code clips the shift to 0.8 d to 1.2 d instead of ±0.2 d, which makes it a `constant_shift`.
    """
    points, box = frustum.points.copy(), frustum.box.copy()
    if random.random() < 0.5:
        points[:, 0] *= -1
        box[0], box[6] = -box[0], np.pi - box[6]
    shift = np.hypot(box[0], box[1]) * (0.8 if constant_shift else np.clip(random.normal(0, 0.05), -0.2, 0.2))
    points[:, 2] += shift
    box[2] += shift
    return Frustum(points, frustum.mask, box)
