"""Furthest point sampling in plain PyTorch."""

import torch
from torch import Tensor

from pv_ops._blocks import budget
from pv_ops.neighbours.clouds import Clouds
from pv_ops.neighbours.reference import squared_difference


def furthest_point_sample(points: Clouds, counts: Tensor) -> Tensor:
    """counts (B,) are at most the sizes of the clouds."""
    pos, offsets = points
    sizes, firsts = offsets.diff(), counts.cumsum(0) - counts
    out = counts.new_empty(int(counts.sum()))
    # Clouds of like size advance together, so that padding at most doubles the memory.
    # So do all that are small enough for a round to cost little more than starting its operations.
    octaves = sizes.clamp_min(budget(pos) // (128 * len(sizes) + 1)).float().log2().ceil()
    for octave in octaves[counts > 0].unique():
        group = (octaves == octave) & (counts > 0)
        taken = _sample(pos, offsets[:-1][group], sizes[group], int(counts[group].max()))
        steps = torch.arange(taken.shape[1], device=pos.device)
        wanted = steps < counts[group, None]
        out[(firsts[group, None] + steps)[wanted]] = taken[wanted]
    return out


def _sample(pos: Tensor, starts: Tensor, sizes: Tensor, count: int) -> Tensor:
    """(G, count) rows for G clouds. Those past a cloud's size mean nothing."""
    columns = torch.arange(int(sizes.max()), device=pos.device)
    real = columns < sizes[:, None]
    padded = pos.T[:, starts[:, None] + columns * real].contiguous()  # (3, G, size)
    nearest = pos.new_full(real.shape, torch.inf).where(real, -1)  # -1 is never the furthest
    taken = [starts.new_zeros(len(starts), 1)]
    for _ in range(count - 1):
        x, y, z = squared_difference(padded, padded.gather(2, taken[-1].expand(3, -1, -1)))
        nearest.clamp_max_(x.add_(y).add_(z)).scatter_(1, taken[-1], -1)
        taken.append(nearest.argmax(1, keepdim=True))
    return starts[:, None] + torch.cat(taken, 1)
