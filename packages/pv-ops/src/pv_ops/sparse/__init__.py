"""Geometry on an unbounded grid: subsampling by cells, and the tables of sparse convolutions."""

from types import ModuleType
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from pv_ops._blocks import summable
from pv_ops._checks import as_batch, check_features, check_index, check_points, check_shape, cloud_count, whole_number
from pv_ops._dispatch import Backend, geometry, load_backend
from pv_ops.profiling import reports
from pv_ops.segment import segment_max, segment_mean, segment_sum
from pv_ops.sparse._keys import BITS, Layout

LARGEST = 2**31 - 1


class Subsample(NamedTuple):
    """The V cells that N points occupy, sorted by (cloud, x, y, z), as `grid_subsample` finds them."""

    pos: Tensor  # (V, 3): the barycentre of each cell's points
    batch: Tensor  # (V,) int64
    coords: Tensor  # (V, 3) int64
    cell: Tensor  # (N,) int64: each point's row in the above
    order: Tensor  # (N,) int64: the points cell by cell, ascending within a cell
    offsets: Tensor  # (V + 1,) int64: where each cell starts in order

    @reports("irregular")
    def pool(
        self, feat: Tensor, reduce: Literal["mean", "max", "sum"] = "mean", *, backend: Backend = "auto"
    ) -> Tensor:
        """Reduce feat (N, C), which receives gradients, over each cell's points, giving (V, C)."""
        reductions = {"mean": segment_mean, "max": segment_max, "sum": segment_sum}
        if reduce not in reductions:
            raise ValueError(f"reduce must be 'mean', 'max' or 'sum', not {reduce!r}")
        check_features("feat", feat, len(self.order), None)
        return reductions[reduce](feat.index_select(0, self.order), self.offsets, check=False, backend=backend)


class StridedMap(NamedTuple):
    """The M output voxels of a convolution, sorted by (cloud, x, y, z), and its table."""

    coords: Tensor  # (M, 3) int64, in steps of the output grid
    batch: Tensor  # (M,) int64
    table: Tensor  # (M, kernel_size^3) int32


@geometry
def grid_subsample(pos: Tensor, size: float, *, batch: Tensor | None = None, backend: Backend = "auto") -> Subsample:
    """Replace the points in each cell of a grid by their barycentre.

    A point lies in the cell floor(pos / size), computed in the dtype of pos (half precision in float32).
    So the grid is anchored at the origin, and a cloud's result does not depend on its batch.

    Args:
        pos: (N, 3) finite floats; float64 for map coordinates. Receives no gradient.
        size: the side of a cell.
        batch: (N,) sorted cloud numbers; one cloud by default.

    Returns:
        The occupied cells, the same on every run and backend. Their pos has the dtype of the input,
        and keeps a lone point's bits. No points give no cells.

    Example:
        >>> cells = grid_subsample(torch.tensor([[0.25, 0, 0], [-0.5, 0, 0], [0.75, 0, 0]]), 1.0)
        >>> cells.pos.tolist(), cells.coords.tolist(), cells.cell.tolist()
        ([[-0.5, 0.0, 0.0], [0.5, 0.0, 0.0]], [[-1, 0, 0], [0, 0, 0]], [1, 0, 1])
        >>> cells.pool(torch.tensor([[1.0], [2.0], [5.0]]), "max").tolist()
        [[2.0], [5.0]]
    """
    batch = check_points(pos, batch)
    points = summable(pos.detach())
    # As a tensor, because a GPU divides by a number through its reciprocal.
    side = points.new_full((1,), float(size))
    if not 0 < side.item() < torch.inf:
        raise ValueError(f"size must be positive and finite, not {size}")
    run, coords = load_backend(__name__, backend, batch), (points / side).floor_()
    layout = Layout.spanning(*_bounds(run, "pos / size", coords), cloud_count(batch) - 1)
    centres, *tables = run.grid_subsample(points, coords, batch, layout)
    return Subsample(centres.to(pos.dtype), *tables)


@geometry
def submanifold_map(
    coords: Tensor, kernel_size: int = 3, *, batch: Tensor | None = None, backend: Backend = "auto"
) -> Tensor:
    """The table with which `table_conv` convolves features on some voxels onto the same voxels.

    Args:
        coords: (V, 3) integers of either sign, in any order, distinct within each cloud. The extents along
            the three axes, with the kernel's margin, and the number of clouds, each rounded up to a power
            of two, must multiply to at most 2^62: for instance 256 clouds within 260,000^3 voxels.
        kernel_size: odd.
        batch: (V,) sorted cloud numbers; one cloud by default.

    Returns:
        (V, kernel_size^3) int32: the row of each neighbour, or -1, in the order of a flattened `conv3d` kernel.

    Example:
        >>> submanifold_map(torch.tensor([[0, 0, 0], [0, 0, -1]]))[:, 12:15].tolist()
        [[1, 0, -1], [-1, 1, 0]]
    """
    kernel_size = whole_number("kernel_size", kernel_size, 1, LARGEST)
    if kernel_size % 2 == 0:
        raise ValueError(f"kernel_size must be odd, not {kernel_size}")
    reach = kernel_size // 2
    run, layout, keys, rows = _index(coords, batch, kernel_size, 1, reach, backend)
    return run.windows(keys, rows, keys - layout.step(reach, reach, reach), rows, layout, kernel_size)


@geometry
def strided_map(
    coords: Tensor,
    kernel_size: int = 2,
    stride: int = 2,
    padding: int = 0,
    *,
    batch: Tensor | None = None,
    backend: Backend = "auto",
) -> StridedMap:
    """The voxels that a convolution reaches, and the table with which `table_conv` computes them.

    As in `conv3d`, tap t of output o reads the input at o * stride - padding + t. The grid has no border,
    and an output exists wherever a tap finds an input. coords and batch are as in `submanifold_map`.

    Example:
        >>> down = strided_map(torch.tensor([[0, 0, 1], [0, 0, -1], [0, 0, 0]]))
        >>> down.coords.tolist(), down.table[:, :2].tolist()
        ([[0, 0, -1], [0, 0, 0]], [[-1, 1], [2, 0]])
    """
    kernel_size = whole_number("kernel_size", kernel_size, 1, LARGEST)
    stride = whole_number("stride", stride, 1, LARGEST)
    padding = whole_number("padding", padding, 0, LARGEST)
    run, layout, keys, rows = _index(coords, batch, kernel_size, stride, padding, backend)
    corners = run.corners(keys, layout, kernel_size, stride)
    places = torch.arange(len(corners), dtype=torch.int32, device=coords.device)
    table = run.windows(keys, rows, corners, places, layout, kernel_size)
    origin = tuple((low + padding) // stride for low in layout.origin)
    outputs, clouds = run.unpack(corners, layout.shifts, stride, origin)
    return StridedMap(outputs, clouds, table)


@geometry
def transposed_map(table: Tensor, rows: int, *, check: bool = True, backend: Backend = "auto") -> Tensor:
    """The table that leads from a convolution's outputs back to its inputs, for transposed convolution.

    Args:
        table: (M, K) integers in [0, rows), or -1. A column names a row at most once.
        rows: the number of inputs.
        check: False skips the checks of table, for one known to be right.

    Returns:
        (rows, K) int32, with m at [table[m, k], k] and -1 elsewhere. Taps are in the order of a flattened
        `conv_transpose3d` kernel.

    Example:
        >>> transposed_map(torch.tensor([[-1, 1], [2, 0]]), 3).tolist()
        [[-1, 1], [-1, 0], [1, -1]]
    """
    check_shape("table", table, None, None)
    rows = whole_number("rows", rows, 0, LARGEST)
    if check:
        check_index("table", table, -1, rows)
    back = load_backend(__name__, backend, table).transposed_map(table.int(), rows)
    if check and (back >= 0).count_nonzero() != (table >= 0).count_nonzero():
        raise ValueError("a column of table names the same row twice, which no convolution does")
    return back


def _index(
    coords: Tensor, batch: Tensor | None, size: int, stride: int, padding: int, backend: Backend
) -> tuple[ModuleType, Layout, Tensor, Tensor]:
    """Validate voxels, and return the backend, the layout of their keys, the sorted keys and the row of each."""
    check_shape("coords", coords, None, 3)
    if coords.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"coords must be int32 or int64, not {coords.dtype}; grid_subsample turns positions into them")
    batch = as_batch("batch", batch, coords)
    run = load_backend(__name__, backend, coords, batch)
    low, high = _bounds(run, "coords", coords)
    # With room for every window, none wraps round into another line. Windows start at multiples of the stride.
    origin = [(bottom - size + 1 + padding) // stride * stride - padding for bottom in low]
    layout = Layout.spanning(origin, [top + size - 1 for top in high], cloud_count(batch) - 1)
    if layout.bits > BITS:
        raise ValueError(
            f"coords run from {low} to {high} in {cloud_count(batch)} clouds, which takes {layout.bits} bits "
            f"of at most {BITS}; move the clouds to a common origin, or drop far outliers"
        )
    keys, rows = run.sort(coords, batch, layout)
    if (repeated := keys[1:] == keys[:-1]).count_nonzero():
        twice = coords[rows[1:][repeated][0]].tolist()
        raise ValueError(f"coords has the voxel {twice} twice in one cloud; merge repeats, as grid_subsample does")
    return run, layout, keys, rows


def _bounds(run: ModuleType, name: str, coords: Tensor) -> tuple[list[int], list[int]]:
    low, high = run.bounds(coords) if len(coords) else ([0] * 3, [0] * 3)
    if max(-min(low), max(high)) >= 2**BITS:
        raise ValueError(f"{name} must lie within 2^{BITS} of zero, but runs from {min(low)} to {max(high)}")
    return [int(value) for value in low], [int(value) for value in high]
