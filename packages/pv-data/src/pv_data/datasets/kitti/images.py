"""The sizes of the left colour images, which is all that is used of them."""

from pathlib import Path

from PIL import Image

from pv_data.datasets.kitti.records import expect, frame_id, read_records
from pv_data.files import naming


def read_image_size(path: Path) -> tuple[int, int]:
    """Width and height, from the header alone."""
    with naming(path), Image.open(path) as image:
        return image.size


def read_image_sizes(path: Path) -> dict[int, tuple[int, int]]:
    """Width and height by frame, from a list that stands in for the images."""
    sizes: dict[int, tuple[int, int]] = {}

    def parse(fields: list[str]) -> None:
        expect(fields, (3,), "3 fields (frame, width, height)")
        frame, size = frame_id(fields[0]), (int(fields[1]), int(fields[2]))
        if min(size) < 1:
            raise ValueError(f"expected a positive width and height; found {size}")
        if sizes.setdefault(frame, size) != size:
            raise ValueError(f"frame {frame:06d} already has another size")

    read_records(path, parse)
    return sizes
