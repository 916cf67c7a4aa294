"""Between points and voxels. Voxel (x, y, z) of cloud b has the key ((b * R + x) * R + y) * R + z."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from pv_ops._blocks import summable
from pv_ops._checks import check_features, check_index, check_points, check_shape, cloud_count, whole_number
from pv_ops._dispatch import Backend, geometry, load_backend
from pv_ops.gather import weighted_gather, weighted_scatter
from pv_ops.profiling import reports
from pv_ops.segment import batch_offsets

MAX_VOXELS = 2**29  # B * R^3; a set of voxels keeps four bytes for each


@dataclass(frozen=True)
class Voxels:
    """Some of the voxels of B grids of R^3, as `cover` builds them. Their features are (V, C), in key order.

    A padded set ends in copies of B * R^3, a key that names no voxel.
    """

    keys: Tensor  # (V,) int32, ascending
    rows: Tensor  # (B, R, R, R) int32: each voxel's place in keys, or -1

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, keys: Tensor) -> Tensor:
        """The row of each key, or -1."""
        return self.rows.view(-1).index_select(0, keys.reshape(-1)).view(keys.shape)


@dataclass(frozen=True)
class VoxelGrid:
    """Where N points lie in their clouds' grids, as `voxel_grid` builds it."""

    occupied: Voxels
    nearest: Tensor  # (N, 1) int32: the key of each point's voxel
    corners: Tensor  # (N, 8) int32: the keys of the voxels around each point, z fastest
    weights: Tensor  # (N, 8): their trilinear weights
    row: Tensor  # (N, 1) int32: the place of each point's voxel in occupied
    share: Tensor  # (N, 1): one over the number of points in that voxel

    def stencil(self, mode: str) -> tuple[Tensor, Tensor]:
        """The keys that each point reads in `devoxelize`, and their weights."""
        if mode == "trilinear":
            return self.corners, self.weights
        if mode == "nearest":
            return self.nearest, self.weights.new_ones(self.nearest.shape)
        raise ValueError(f"mode must be 'trilinear' or 'nearest', not {mode!r}")


@geometry
def to_unit_cube(
    pos: Tensor,
    batch: Tensor | None = None,
    *,
    normalize: bool = True,
    clouds: int | None = None,
    check: bool = True,
    backend: Backend = "auto",
) -> Tensor:
    """Move each cloud's mean to (0.5, 0.5, 0.5) and scale it, as PVCNN does.

    Args:
        pos: (N, 3) finite floats. Receives no gradient.
        batch: (N,) sorted cloud numbers; one cloud by default.
        normalize: True puts each cloud's furthest point 0.5 from the centre; a cloud of no extent
            stays at the centre. False halves distances, for clouds already in the unit ball.
        clouds: B, if it is known, so that nothing need be read from the device. The last clouds may be empty.
        check: False skips the checks of pos and batch, for ones known to be right.
    """
    batch = _batch_of(pos, batch, clouds, check)
    pos = summable(pos.detach())
    return load_backend(__name__, backend, pos, batch).to_unit_cube(pos, batch_offsets(batch, clouds), normalize)


@geometry
def voxel_grid(
    unit: Tensor,
    resolution: int,
    batch: Tensor | None = None,
    *,
    clouds: int | None = None,
    padded: bool = False,
    check: bool = True,
    backend: Backend = "auto",
) -> VoxelGrid:
    """Place points in a grid of R^3 voxels per cloud.

    A point lies at q = clamp(unit * R, 0, R - 1), in the voxel round(q), halves to even.

    Args:
        unit: (N, 3) positions in the unit cube, from `to_unit_cube`. Others fall in the border voxels.
        batch: (N,) sorted cloud numbers; one cloud by default.
        clouds: as in `to_unit_cube`.
        padded: as in `cover`.
        check: False skips the checks of unit and batch, for ones known to be right.

    Example:
        >>> unit = torch.tensor([[0.0, 0.0, 0.0], [0.0, 0.0, 0.1], [0.0, 0.0, 0.5]])
        >>> grid = voxel_grid(unit, 2)
        >>> voxels = voxelize(torch.tensor([[1.0], [3.0], [12.0]]), grid)
        >>> voxels.tolist(), devoxelize(voxels, grid).tolist()
        ([[2.0], [12.0]], [[2.0], [4.0], [12.0]])
    """
    batch = _batch_of(unit, batch, clouds, check)
    clouds = cloud_count(batch) if clouds is None else clouds
    _check_size(clouds, resolution)
    module = load_backend(__name__, backend, unit, batch)
    nearest, corners, weights = module.locate(unit.detach(), batch, resolution)
    room = _room(len(unit), clouds, resolution, 0) if padded else None
    occupied = Voxels(*module.cover(nearest.flatten(), clouds, resolution, 0, room))
    row = occupied.find(nearest.flatten())
    counts = row.new_zeros(len(occupied)).index_add_(0, row, torch.ones_like(row))
    share = counts.to(torch.promote_types(weights.dtype, torch.float32)).reciprocal_()
    return VoxelGrid(occupied, nearest, corners, weights, row[:, None], share.index_select(0, row)[:, None])


@geometry
def cover(
    keys: Tensor,
    clouds: int,
    resolution: int,
    reach: int = 0,
    *,
    padded: bool = False,
    check: bool = True,
    backend: Backend = "auto",
) -> Voxels:
    """The voxels within `reach` steps, diagonals included, of any of the keys (any shape, repeats allowed).

    If `padded`, the set is filled up to the most voxels that so many keys could cover. Its size then does not depend
    on their values, as a CUDA graph needs.
    """
    _check_size(clouds, resolution)
    if reach < 0:
        raise ValueError(f"reach must not be negative, but is {reach}")
    if check:
        check_index("keys", keys, 0, clouds * resolution**3 + padded)
    room = _room(keys.numel(), clouds, resolution, reach) if padded else None
    run = load_backend(__name__, backend, keys).cover
    return Voxels(*run(keys.flatten().int(), clouds, resolution, reach, room))


@geometry
def kernel_map(source: Voxels, target: Voxels, kernel_size: int = 3, *, backend: Backend = "auto") -> Tensor:
    """The table with which `table_conv` convolves features on source onto target, with zeros elsewhere.

    Returns:
        (len(target), kernel_size^3) int32. Taps are in the order of a flattened `conv3d` kernel.
    """
    check_shape("target.rows", target.rows, *source.rows.shape)
    if kernel_size < 1 or kernel_size % 2 == 0:
        raise ValueError(f"kernel_size must be odd and positive, not {kernel_size}")
    run = load_backend(__name__, backend, source.rows, target.keys).kernel_map
    return run(source.rows, target.keys, kernel_size)


@reports("irregular")
def voxelize(feat: Tensor, grid: VoxelGrid, *, backend: Backend = "auto") -> Tensor:
    """Average feat (N, C) over the points of each voxel, giving (V, C) on grid.occupied."""
    check_features("feat", feat, len(grid.nearest), None)
    return weighted_scatter(feat, grid.row, grid.share, len(grid.occupied), check=False, backend=backend)


@reports("irregular")
def devoxelize(
    feat: Tensor,
    grid: VoxelGrid,
    voxels: Voxels | None = None,
    *,
    mode: Literal["trilinear", "nearest"] = "trilinear",
    backend: Backend = "auto",
) -> Tensor:
    """Read feat (V, C) on voxels (grid.occupied by default) at each point, giving (N, C).

    Other voxels count as zero, and the weights are not renormalised.
    """
    voxels = grid.occupied if voxels is None else voxels
    check_features("feat", feat, len(voxels), None)
    check_shape("voxels.rows", voxels.rows, *grid.occupied.rows.shape)
    keys, weights = grid.stencil(mode)
    return weighted_gather(feat, voxels.find(keys), weights, check=False, backend=backend)


def _room(keys: int, clouds: int, resolution: int, reach: int) -> int:
    return min(keys * (2 * reach + 1) ** 3, clouds * resolution**3)


def _batch_of(pos: Tensor, batch: Tensor | None, clouds: int | None, check: bool) -> Tensor:
    if check or batch is None:
        batch = check_points(pos, batch)
    else:
        check_features("pos", pos, None, 3)
        check_shape("batch", batch, pos.shape[0])
    if check and clouds is not None:
        whole_number("clouds", clouds, cloud_count(batch))
    return batch


def _check_size(clouds: int, resolution: int) -> None:
    clouds, resolution = whole_number("clouds", clouds, 0), whole_number("resolution", resolution, 0)
    if min(clouds, resolution) < 1 or clouds * resolution**3 > MAX_VOXELS:
        raise ValueError(
            f"clouds * resolution^3 must lie in [1, {MAX_VOXELS:,}], "
            f"but there are {clouds} clouds at resolution {resolution}"
        )
