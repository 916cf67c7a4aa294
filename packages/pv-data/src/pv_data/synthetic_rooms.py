"""Labelled rooms made from a seed, in the layout of S3DIS, for tests and benchmarks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np

from pv_data.datasets.s3dis.layout import CLASSES
from pv_data.datasets.s3dis.room import Room, to_origin
from pv_data.files import new_file

DENSITY = 8500.0  # points per square metre of surface, which gives a room of SIZE a million, like the mean of S3DIS
SIZE = 5.5, 4.0, 3.0
ROOMS = *(f"Area_{area}/office_1" for area in range(1, 7)), "Area_5/hallway_6"

Box = Sequence[float]  # x, y and z of its lowest corner, then its sides
_COLOURS = {
    "clutter": (130, 120, 130),
    "ceiling": (200, 200, 195),
    "floor": (120, 110, 100),
    "wall": (185, 180, 170),
    "beam": (170, 170, 175),
    "column": (175, 165, 150),
    "door": (140, 95, 55),
    "window": (120, 150, 180),
    "table": (190, 160, 110),
    "chair": (55, 55, 70),
    "sofa": (140, 55, 55),
    "bookcase": (95, 70, 50),
    "board": (230, 235, 235),
    "stairs": (110, 110, 110),
}


def generate_room(*, seed: int, size: Sequence[float] = SIZE, density: float = DENSITY) -> dict[str, np.ndarray]:
    """Each object's points by its name, such as "wall_2": (N, 6) of x, y, z to the millimetre and colour from 0 to 255.

    Args:
        size: In metres. All 13 classes and stairs occur, and overlap in a room much smaller than the default.
        density: Points per square metre of surface, on average. It varies by object.
    """
    if len(size) != 3 or not all(0 < value < np.inf for value in (*size, density)):
        raise ValueError(f"size must be three positive lengths and density positive, not {size} and {density}")
    rng = np.random.default_rng(seed)
    corner, counts, objects = rng.uniform([-30, -30, -0.1], [30, 30, 0.1]), Counter[str](), {}
    for kind, boxes in _furnish(rng, *size):
        pos = _surface(rng, np.array(boxes), density * rng.uniform(0.7, 1.3)).clip(0, size)
        pos += corner + rng.normal(0, 0.003, pos.shape)
        tint = _COLOURS[kind] + rng.normal(0, 40 if kind == "clutter" else 6, 3)
        shade = 8 * np.sin(pos @ rng.normal(0, 1.5, (3, 1))) + rng.normal(0, 4, pos.shape)
        counts[kind] += 1
        objects[f"{kind}_{counts[kind]}"] = np.hstack([pos.round(3), (tint + shade).clip(0, 255).round()])
    return objects


def generate_blocks(count: int, points: int, *, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """pos (count, points, 3) and feat (count, points, 6) in float32: training samples of a default room."""
    objects = {name: table for name, table in generate_room(seed=seed).items() if name.split("_")[0] in CLASSES}
    table, rng = np.concatenate(list(objects.values())), np.random.default_rng(seed)
    room = Room.cut(to_origin(table[:, :3], Path()), table[:, 3:].astype(np.uint8), np.zeros(len(table), np.uint8), rng)
    windows = rng.integers(len(room.centres), size=count)
    pos, feat = zip(*(room.inputs(index, room.draw(index, points, rng)) for index in windows), strict=True)
    return np.stack(pos), np.stack(feat)


def write_rooms(
    root: Path, rooms: Iterable[str] = ROOMS, *, seed: int = 0, size: Sequence[float] = SIZE, density: float = 300
) -> None:
    """Write new rooms as the aligned release has them. The same arguments give the same bytes.

    A line of Area_5/hallway_6/Annotations/ceiling_1.txt gets the release's stray character.
    """
    for number, name in enumerate(rooms):
        folder, objects = root / name, generate_room(seed=1000 * seed + number, size=size, density=density)
        with new_file(folder / f"{folder.name}.txt") as whole:
            for label, table in objects.items():
                np.savetxt(buffer := BytesIO(), table, "%.3f %.3f %.3f %d %d %d")
                whole.write(text := buffer.getvalue())
                if (name, label) == ("Area_5/hallway_6", "ceiling_1"):
                    lines = text.splitlines(keepends=True)
                    row = min(180388, len(lines) // 2)
                    start, green, blue = lines[row].rsplit(b" ", 2)
                    text = b"".join([*lines[:row], start, b"\0", green, b" ", blue, *lines[row + 1 :]])
                with new_file(folder / "Annotations" / f"{label}.txt") as file:
                    file.write(text)


def _furnish(rng: np.random.Generator, x: float, y: float, z: float) -> Iterator[tuple[str, list[Box]]]:
    """Each object's class and boxes."""

    def place(length: float, width: float) -> np.ndarray:
        return rng.random(2) * np.maximum([x - length, y - width], 0)

    def legs(u: float, v: float, length: float, width: float, height: float) -> list[Box]:
        return [(u + du, v + dv, 0, 0.04, 0.04, height) for du in (0, length - 0.04) for dv in (0, width - 0.04)]

    yield "floor", [(0, 0, 0, x, y, 0)]
    yield "ceiling", [(0, 0, z, x, y, 0)]
    for wall in (0, 0, 0, x, 0, z), (0, y, 0, x, 0, z), (0, 0, 0, 0, y, z), (x, 0, 0, 0, y, z):
        yield "wall", [wall]
    yield "beam", [(place(0.3, 0)[0], 0, z - 0.3, 0.3, y, 0.3)]
    yield "column", [(place(0.4, 0)[0], y - 0.3, 0, 0.4, 0.3, z)]
    yield "door", [(place(0.9, 0)[0], 0.04, 0, 0.9, 0, 2.1)]
    yield "window", [(x - 0.04, place(0, 1.5)[1], 0.9, 0, 1.5, 1.4)]
    yield "board", [(0.04, place(0, 1.6)[1], 1, 0, 1.6, 1.1)]
    u = place(0.9, 0)[0]
    yield "bookcase", [(u, y - 0.35, level, 0.9, 0.3, 0.02) for level in np.arange(0.1, 2, 0.36)]
    u, v = place(1.6, 0.8)
    yield "sofa", [(u, v, 0.1, 1.6, 0.8, 0.35), (u, v, 0.45, 1.6, 0.2, 0.4)]
    u, v = place(0.9, 0.8)
    yield "stairs", [(u + 0.3 * step, v, 0.17 * (step + 1), 0.3, 0.8, 0) for step in range(3)]
    for _ in range(max(1, round(x * y / 10))):
        u, v = place(1.5, 0.8)
        yield "table", [(u, v, 0.72, 1.5, 0.8, 0.03), *legs(u, v, 1.5, 0.8, 0.72)]
        yield "clutter", [(u + rng.random(), v + 0.2, 0.75, *rng.uniform(0.15, 0.45, 3))]
        u, v = place(0.45, 0.45)
        yield "chair", [(u, v, 0.45, 0.45, 0.45, 0.04), (u, v, 0.5, 0.04, 0.45, 0.45), *legs(u, v, 0.45, 0.45, 0.45)]


def _surface(rng: np.random.Generator, boxes: np.ndarray, density: float) -> np.ndarray:
    """(N, 3): at least one point, uniform over the faces of the boxes (B, 6). A flat box has one face."""
    corners, sides = boxes[:, :3], boxes[:, 3:]
    areas = (np.roll(sides, 1, 1) * np.roll(sides, 2, 1) * (1 + (sides > 0))).ravel()  # across each axis
    box, axis = np.divmod(rng.choice(len(areas), max(1, round(areas.sum() * density)), p=areas / areas.sum()), 3)
    shares = rng.random((len(box), 3))
    shares[np.arange(len(box)), axis] = rng.integers(2, size=len(box))
    return corners[box] + shares * sides[box]
