import torch
from torch import Tensor

from pv_ops import _gpu
from pv_ops._gpu.kernel import BLOCK, Kernel
from pv_ops.neighbours.clouds import Clouds

HELD = 8  # as in the kernel
THREADS = 1024  # in a block, at most

_sample = Kernel(__file__, "sample", across=THREADS)


def furthest_point_sample(points: Clouds, counts: Tensor) -> Tensor:
    (pos, offsets), ends, clouds = points, counts.cumsum(0), len(counts)
    total, largest = torch.stack([ends[-1], offsets.diff().max()]).tolist() if clouds else (0, 0)
    out = counts.new_empty(total)
    if not total:
        return out
    # Blocks that wait for each other must all be running, so teams get one processor for each block. The largest
    # cloud gets its share of those, or as many as hold it in registers.
    processors = _gpu.processors(pos.device)
    team = max(min(-(-largest // (HELD * THREADS)), processors * largest // len(pos)), 1)
    teams = clouds if team == 1 else min(clouds, processors // team)
    threads = min(max(1 << ((largest - 1) // HELD).bit_length(), BLOCK), THREADS)
    spill, votes = pos.new_empty(len(pos)), counts.new_zeros(total if team > 1 else 0, 2)
    _sample(teams * team, threads, pos, offsets, ends, clouds, team, spill, votes, out, cooperative=team > 1)
    return out
