"""Upright boxes (..., 7) in a camera's frame, whose y points down.

A box is the x, y, z of its middle, its length, width and height, and its heading. At heading 0 its length lies along x,
and at π/2 along -z.
"""

import numpy as np


def turn(pos: np.ndarray, angle: np.ndarray | float) -> np.ndarray:
    """Turn (..., 3 or more) about y, from z towards x. Further columns are kept."""
    cos, sin, x, z = np.cos(angle), np.sin(angle), pos[..., 0], pos[..., 2]
    turned = pos.copy()
    turned[..., 0], turned[..., 2] = x * cos + z * sin, z * cos - x * sin
    return turned


def turn_boxes(boxes: np.ndarray, angle: np.ndarray | float) -> np.ndarray:
    turned = turn(boxes, angle)
    turned[..., 6] += angle
    return turned


def contains(box: np.ndarray, pos: np.ndarray) -> np.ndarray:
    """(N,) bool: which of pos (N, 3) lie in one box or on its faces."""
    x, y, z = np.abs(turn(pos - box[:3], -box[6])).T
    return (x <= box[3] / 2) & (z <= box[4] / 2) & (y <= box[5] / 2)
