"""Heights above the surroundings, which tell a network about more than its block holds."""

import numpy as np
from scipy import ndimage

WINDOWS = (3, 7, 15, 31)  # in cells
REACH = max(WINDOWS)  # how many cells away a point can change a height
CHANNELS = len(WINDOWS) + 3


class Relief:
    """The lowest and highest point in each cell of a square raster."""

    def __init__(self, side: int) -> None:
        self.side = side
        self.low, self.high = np.full(side * side, np.inf), np.full(side * side, -np.inf)

    def add(self, cell: np.ndarray, z: np.ndarray) -> None:
        """Take in points with flat cell numbers (N,) and heights (N,)."""
        np.minimum.at(self.low, cell, z)
        np.maximum.at(self.high, cell, z)

    def heights(self, cell: np.ndarray, z: np.ndarray) -> np.ndarray:
        """(N, CHANNELS), for points that were added.

        Depth below the top of the cell; height above its bottom, and above the bottom of the cells around;
        then height above the surface that is left when all that is narrower than a window is cut off.
        That surface, a morphological opening, follows slopes.
        """
        low = self.low.reshape(self.side, self.side)
        # Stray points below the ground must not drag the surface down. So raise each pit to the fourth lowest
        # of the nine cells around, which leaves a plane as it is and fills up to three pits side by side.
        rim = ndimage.rank_filter(low, 3, size=3)
        floor = np.where(np.isfinite(rim), np.maximum(low, rim), low)
        surfaces = [low, ndimage.minimum_filter(floor, 3)]
        for window in WINDOWS:
            eroded = np.where(np.isfinite(low), ndimage.minimum_filter(floor, window), -np.inf)
            surfaces.append(ndimage.maximum_filter(eroded, window))
        heights = z[:, None] - np.stack([self.high, *(s.ravel() for s in surfaces)], 1).take(cell, 0)
        heights[:, 0] *= -1
        return heights
