"""A cloud number and three coordinates as one integer, whose order is that of (cloud, x, y, z)."""

from typing import NamedTuple

BITS = 62


class Layout(NamedTuple):
    """key = cloud << shifts[0] | (x - origin[0]) << shifts[1] | (y - origin[1]) << shifts[2] | z - origin[2]."""

    origin: tuple[int, ...]
    shifts: tuple[int, ...]
    bits: int

    @classmethod
    def spanning(cls, low: list[int], high: list[int], last_cloud: int) -> "Layout":
        """For coordinates from low to high, both included. Keys exist only if `bits` is at most BITS."""
        x, y, z = ((top - bottom).bit_length() for bottom, top in zip(low, high, strict=True))
        return cls(tuple(low), (x + y + z, y + z, z), last_cloud.bit_length() + x + y + z)

    def step(self, x: int, y: int, z: int) -> int:
        """What a move by (x, y, z) adds to a key."""
        return (x << self.shifts[1]) + (y << self.shifts[2]) + z
