import torch
from torch import Tensor

from pv_ops._gpu.kernel import Kernel

RUN = 8  # consecutive inputs for each thread of the scatter

_gather, _largest = (Kernel(__file__, name, packed=True) for name in ("gather", "largest"))
_peaks, _add, _finish = (Kernel(__file__, f"scatter_{step}") for step in ("peaks", "add", "finish"))


def weighted_gather(feat: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    out = feat.new_empty(len(index), feat.shape[1])
    _gather(*out.shape, feat, index, weight, index.shape[1], len(feat), out)
    return out


def gather_max(feat: Tensor, index: Tensor, with_slots: bool) -> tuple[Tensor, Tensor]:
    out = feat.new_empty(len(index), feat.shape[1])
    slots = out.new_empty(len(index) * with_slots, feat.shape[1], dtype=torch.float32)
    _largest(*out.shape, feat, index, index.shape[1], len(feat), out, slots, len(slots))
    return out, slots


def weighted_scatter(feat: Tensor, index: Tensor, weight: Tensor, rows: int) -> Tensor:
    inputs, channels = feat.shape
    out = feat.new_empty(rows, channels)
    work = feat.new_zeros((3 * out.numel() + 1) // 2, dtype=torch.int64)
    terms = feat.contiguous(), index, weight, index.shape[1], rows, work
    _peaks(inputs, channels, *terms)
    _add(-(-inputs // RUN), channels, *terms, inputs, RUN)
    _finish(rows, channels, work, out)
    return out
