import torch
from torch import Tensor

from pv_ops._gpu.kernel import Kernel
from pv_ops.segment._cuda import segment_max, segment_sum

_centre, _fit, _locate, _mark, _number, _kernel_map = (
    Kernel(__file__, name) for name in ("centre", "fit", "locate", "mark", "number", "kernel_map")
)


def to_unit_cube(pos: Tensor, offsets: Tensor, normalize: bool) -> Tensor:
    offsets, clouds, centred = offsets.int(), len(offsets) - 1, pos.new_empty(pos.shape)
    _centre(*pos.shape, pos, offsets, clouds, segment_sum(pos, offsets, True), centred)
    if not normalize:
        return centred.add_(1).div_(2)
    # torch's own norm: a last bit rounded otherwise could move a point to the next voxel.
    _fit(*pos.shape, centred, offsets, clouds, segment_max(centred.norm(dim=1, keepdim=True), offsets))
    return centred


def locate(unit: Tensor, batch: Tensor, resolution: int) -> tuple[Tensor, Tensor, Tensor]:
    n, unit = len(unit), unit.float()
    tables = unit.new_empty(n, 1, dtype=torch.int32), unit.new_empty(n, 8, dtype=torch.int32), unit.new_empty(n, 8)
    _locate(n, 8, unit, batch.long(), resolution, *tables)
    return tables


def cover(keys: Tensor, clouds: int, resolution: int, reach: int, room: int | None) -> tuple[Tensor, Tensor]:
    rows, size = keys.new_zeros(clouds, resolution, resolution, resolution), 2 * min(reach, resolution - 1) + 1
    _mark(len(keys), size**2, keys, size, resolution, rows.numel(), rows)
    totals = rows.view(-1).cumsum(0, dtype=torch.int32)
    found = keys.new_empty(int(totals[-1]) if room is None else room)
    _number(rows.numel(), 1, totals, len(found), rows, found)
    return found, rows


def kernel_map(rows: Tensor, keys: Tensor, size: int) -> Tensor:
    table = rows.new_empty(len(keys), size**3)
    _kernel_map(*table.shape, rows, keys, size, rows.shape[1], rows.numel(), table)
    return table
