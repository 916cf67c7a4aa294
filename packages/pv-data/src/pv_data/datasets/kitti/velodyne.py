"""Lidar sweeps."""

from pathlib import Path

import numpy as np

from pv_data.errors import PointDataError
from pv_data.files import naming


def read_velodyne(path: Path) -> np.ndarray:
    """(N, 4) float32: x forward, y left, z up, reflectance."""
    with naming(path):
        data = path.read_bytes()
    if not data or len(data) % 16:
        raise PointDataError(path, f"is cut short or not a sweep: {len(data)} bytes, where each point takes 16")
    points = np.frombuffer(data, "<f4").reshape(-1, 4)
    if not np.isfinite(points).all():
        raise PointDataError(path, f"{np.sum(~np.isfinite(points))} values are not finite")
    return points
