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
    upper = torch.cartesian_prod(*[torch.tensor([False, True], device=q.device)] * 3)  # (8, 3)
    corners = torch.where(upper, q.ceil(), q.floor())
    weights = torch.where(upper, q.frac(), 1 - q.frac()).prod(2)
    return keys(q.round()), keys(corners), weights


def cover(keys: Tensor, clouds: int, resolution: int, reach: int) -> tuple[Tensor, Tensor]:
    marked = torch.zeros(clouds, 1, resolution, resolution, resolution, device=keys.device)
    marked.view(-1)[keys] = 1
    inside = F.max_pool3d(F.pad(marked, [reach] * 6), 2 * reach + 1, stride=1)[:, 0] > 0
    rows = (inside.flatten().cumsum(0) - 1).view(inside.shape).where(inside, -1)
    return inside.flatten().nonzero()[:, 0].int(), rows.int()


def kernel_map(rows: Tensor, keys: Tensor, size: int) -> Tensor:
    padded = F.pad(rows, [size // 2] * 6, value=-1)
    windows = padded.unfold(1, size, 1).unfold(2, size, 1).unfold(3, size, 1)  # (B, R, R, R, k, k, k)
    return windows[torch.unravel_index(keys, rows.shape)].flatten(1)
