"""Meshes in the Object File Format, and points on their surface."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pv_data.datasets.text import Line, pick_columns, read_lines
from pv_data.errors import PointDataError

# Many of ModelNet's files have no line break after the keyword.
_HEADER = re.compile(r"\s*(?:ST)?C?N?OFF\s*(\d{1,12})\s+(\d{1,12})(?:\s+\d+)?\s*", re.IGNORECASE)
_FACE = "a number of corners, and as many vertices"


def read_off(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Vertices (V, 3) float64 and triangles (T, 3) int64. A polygon becomes a fan. Colours and normals are skipped."""
    lines = [(number, text) for number, line in read_lines(path) if (text := line.partition("#")[0].strip())]
    for start in 1, 2:
        if header := _HEADER.fullmatch(" ".join(text for _, text in lines[:start])):
            break
    else:
        raise PointDataError(path, "does not begin with OFF and the numbers of vertices and faces")
    vertices, faces = map(int, header.groups())
    if (found := len(lines) - start) != vertices + faces:
        cause = f"announces {vertices:,} vertices and {faces:,} faces, but has {found:,} lines for them"
        raise PointDataError(path, cause)
    pos = pick_columns(path, lines[start : start + vertices], range(3), "a vertex's x, y and z")
    return pos, _triangles(path, lines[start + vertices :], vertices)


def sample_surface(vertices: np.ndarray, triangles: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """(count, 3), spread evenly by area. A mesh without area gives its vertices."""
    a, b, c = vertices[triangles.T]
    with np.errstate(all="ignore"):
        areas = np.linalg.norm(np.cross(b - a, c - a), axis=1)
    if not 0 < areas.sum() < np.inf:
        return vertices
    chosen = random.choice(len(areas), count, p=areas / areas.sum())
    weights = random.dirichlet(np.ones(3), count)
    return np.einsum("nk,nkd->nd", weights, vertices[triangles[chosen]])


def _triangles(path: Path, lines: Sequence[Line], vertices: int) -> np.ndarray:
    sizes, triangles = pick_columns(path, lines, [0], _FACE)[:, 0], [np.empty((0, 3))]
    for size in np.unique(sizes):
        faces = [lines[row] for row in np.flatnonzero(sizes == size).tolist()]
        if size not in range(1, len(faces[0][1].split())):
            raise PointDataError(path, f"line {faces[0][0]}: expected {_FACE}, not {faces[0][1][:80]!r}")
        corners = pick_columns(path, faces, range(1, int(size) + 1), _FACE)
        if len(wrong := np.flatnonzero(((corners < 0) | (corners >= vertices) | (corners % 1 > 0)).any(1))):
            raise PointDataError(path, f"line {faces[wrong[0]][0]}: the vertices are numbered 0 to {vertices - 1}")
        triangles += [corners[:, [0, last - 1, last]] for last in range(2, int(size))]
    return np.concatenate(triangles).astype(np.int64)
