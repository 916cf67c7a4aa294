"""The point pyramid of KPConv: ever coarser points, and the tables within and between its levels."""

from typing import NamedTuple

from torch import Tensor

import pv_ops
from pv_models.layers.geometry import Geometry
from pv_models.layers.neighbours import nearest

REACH = 2.5  # the radius of a level's neighbourhoods, in its cells


class Coarser(NamedTuple):
    geometry: Geometry
    cells: pv_ops.Subsample


def coarser(geometry: Geometry, cell: float) -> Coarser:
    """The barycentres of the points in each cell of this size."""
    return geometry.build(_coarser, cell)


def neighbours_within(geometry: Geometry, target: Geometry | None, radius: float, limit: int) -> pv_ops.Neighbours:
    """The geometry's nearest points within the radius of each of its own, or of each of target's."""
    return geometry.build(_within, None if target is geometry else target, radius, limit)


def nearest_rows(geometry: Geometry, target: Geometry) -> Tensor:
    """(M,): the geometry's nearest point to each of target's."""
    return target.build(_nearest, geometry)


def _nearest(target: Geometry, geometry: Geometry) -> Tensor:
    return nearest(geometry.pos, geometry.batch, target.pos, target.batch, 1)[:, 0]


def _coarser(geometry: Geometry, cell: float) -> Coarser:
    cells = pv_ops.grid_subsample(geometry.pos, cell, batch=geometry.batch)
    return Coarser(type(geometry)(cells.pos, cells.batch), cells)


def _within(geometry: Geometry, target: Geometry | None, radius: float, limit: int) -> pv_ops.Neighbours:
    pos, query = geometry.pos, (target := target or geometry).pos
    index, _ = pv_ops.radius_search(pos, query, radius, limit, batch=geometry.batch, query_batch=target.batch)
    return pv_ops.Neighbours(pos, query, index, check=False)
