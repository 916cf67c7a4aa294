"""The table that holds true objects, detections and results alike."""

import numpy as np

CLASSES = ("Car", "Pedestrian", "Cyclist")  # those that are detected and scored
TYPES = (*CLASSES, "Van", "Person_sitting", "Truck", "Tram", "Misc", "DontCare")
MIN_OVERLAP = (0.7, 0.5, 0.5)  # for a match, by class

OBJECT = np.dtype(
    [
        ("frame", "i8"),
        ("type", "i8"),  # in TYPES
        ("truncation", "f8"),
        ("occlusion", "f8"),
        ("rectangle", "f8", 4),  # left, top, right, bottom, in pixels
        ("box", "f8", 7),  # x, y, z of the middle in the camera's frame; length, width, height; heading
        ("score", "f8"),
    ]
)


def pixel_heights(objects: np.ndarray) -> np.ndarray:
    return objects["rectangle"][:, 3] - objects["rectangle"][:, 1]


def check_rectangle(rectangle: list[float]) -> list[float]:
    left, top, right, bottom = rectangle
    if right < left or bottom < top:
        raise ValueError(f"expected a 2D box as left, top, right, bottom; found {rectangle}")
    return rectangle
