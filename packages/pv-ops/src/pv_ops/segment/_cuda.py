import torch
from torch import Tensor

from pv_ops._gpu.kernel import Kernel

FAN = 64  # items in a block of the pyramid

_build, _sum, _argmax, _place = (Kernel(__file__, name) for name in ("build", "sum", "argmax", "place"))
_spread = Kernel(__file__, "spread", packed=True)


def _pyramid(feat: Tensor, offsets: Tensor, sums: bool) -> tuple[Tensor | int, ...]:
    """Build it, and return the arguments by which a kernel reads it."""
    sizes = [len(feat)]
    while sizes[-1] >= 2 * FAN:
        sizes.append(sizes[-1] // FAN)
    pyramid = feat.new_empty(sum(sizes[1:]), feat.shape[1], dtype=torch.int64)
    shared = feat.contiguous(), offsets, pyramid, len(feat), FAN
    for level, size in enumerate(sizes[1:], 1):
        _build(size, feat.shape[1], *shared, level, len(offsets) - 1, int(sums))
    return *shared, len(sizes) - 1


def segment_sum(feat: Tensor, offsets: Tensor, mean: bool) -> Tensor:
    out = feat.new_empty(len(offsets) - 1, feat.shape[1])
    _sum(*out.shape, *_pyramid(feat, offsets, sums=True), int(mean), out)
    return out


def segment_spread(feat: Tensor, offsets: Tensor, rows: int, mean: bool) -> Tensor:
    out = feat.new_empty(rows, feat.shape[1])
    _spread(*out.shape, feat, offsets, len(feat), int(mean), out)
    return out


def segment_max(feat: Tensor, offsets: Tensor) -> Tensor:
    return segment_argmax(feat, offsets)[0]


def segment_argmax(feat: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    out = feat.new_empty(len(offsets) - 1, feat.shape[1])
    index = torch.empty_like(out, dtype=torch.int32)
    _argmax(*out.shape, *_pyramid(feat, offsets, sums=False), out, index)
    return out, index


def segment_place(feat: Tensor, index: Tensor, rows: int) -> Tensor:
    out = feat.new_zeros(rows, feat.shape[1])
    _place(*feat.shape, feat, index, rows, out)
    return out
