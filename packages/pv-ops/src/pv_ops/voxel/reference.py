"""Voxel geometry in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pv_ops.segment import segment_max, segment_mean


def to_unit_cube(pos: Tensor, offsets: Tensor, normalize: bool) -> Tensor:
    def spread(values: Tensor) -> Tensor:
        return values.repeat_interleave(offsets.diff(), 0, output_size=len(pos))

    # Summed in float64, the mean does not depend on the order of the points, and so neither do their voxels.
    centred = pos - spread(segment_mean(pos.double(), offsets, check=False).to(pos.dtype))
    if not normalize:
        return (centred + 1) / 2
    radius = segment_max(centred.norm(dim=1, keepdim=True), offsets, check=False)
    return centred / spread(2 * radius.where(radius > 0, 1)) + 0.5


def locate(unit: Tensor, batch: Tensor, resolution: int) -> tuple[Tensor, Tensor, Tensor]:
    def keys(cells: Tensor) -> Tensor:
        x, y, z = cells.long().unbind(2)
        return (((batch[:, None] * resolution + x) * resolution + y) * resolution + z).int()

    q = (unit * resolution).clamp(0, resolution - 1)[:, None]  # (N, 1, 3)
    upper = torch.cartesian_prod(*[torch.arange(2, device=q.device)] * 3).bool()  # (8, 3)
    corners = torch.where(upper, q.ceil(), q.floor())
    x, y, z = torch.where(upper, q.frac(), 1 - q.frac()).unbind(2)
    return keys(q.round()), keys(corners), x * y * z


def cover(keys: Tensor, clouds: int, resolution: int, reach: int, room: int | None) -> tuple[Tensor, Tensor]:
    shape, cells = (clouds, resolution, resolution, resolution), clouds * resolution**3
    marked = keys.new_zeros(cells + 1, dtype=torch.bool)  # a spare last cell takes the padding
    inside = marked.index_fill_(0, keys.long().clamp(-1, cells), True)[:cells].view(shape)
    for axis in (1, 2, 3) * min(reach, resolution - 1):
        before = inside.clone()
        inside.narrow(axis, 1, resolution - 1).logical_or_(before.narrow(axis, 0, resolution - 1))
        inside.narrow(axis, 0, resolution - 1).logical_or_(before.narrow(axis, 1, resolution - 1))
    totals = inside.flatten().cumsum(0, dtype=torch.int32)
    places = torch.arange(int(totals[-1]) if room is None else room, dtype=torch.int32, device=keys.device)
    return torch.searchsorted(totals, places, right=True, out_int32=True), (totals.view(shape) - 1).where(inside, -1)


def kernel_map(rows: Tensor, keys: Tensor, size: int) -> Tensor:
    r = rows.shape[1]
    padded = F.pad(rows, [size // 2] * 6 + [0, 1], value=-1)  # a spare last cloud takes the padding
    windows = padded.unfold(1, size, 1).unfold(2, size, 1).unfold(3, size, 1)  # (B + 1, R, R, R, k, k, k)
    return windows[keys // r**3, keys // r**2 % r, keys // r % r, keys % r].flatten(1)
