"""Kernels build the tables. The rest is mostly sorting, which torch's radix sort does well."""

from torch import Tensor

from pv_ops._gpu.kernel import Kernel
from pv_ops.sparse._keys import Layout
from pv_ops.sparse.reference import bounds, corners, grid_subsample, sort, unpack

__all__ = ["bounds", "corners", "grid_subsample", "sort", "transposed_map", "unpack", "windows"]

_windows, _transpose = Kernel(__file__, "windows"), Kernel(__file__, "transpose")


def windows(keys: Tensor, rows: Tensor, corners: Tensor, places: Tensor, layout: Layout, size: int) -> Tensor:
    table = rows.new_empty(len(corners), size**3)
    _windows(len(corners), size**2, keys, rows, len(keys), corners, places, *layout.shifts[1:], size, table)
    return table


def transposed_map(table: Tensor, rows: int) -> Tensor:
    back = table.new_full((rows, table.shape[1]), -1)
    _transpose(*table.shape, table, rows, back)
    return back
