import torch
from torch import Tensor

from pv_ops._gpu.kernel import Kernel

CHUNK = 64  # rows summed by one thread

_statistics = Kernel(__file__, "statistics")
_moments, _normalise, _gradient_sums, _gradient = (
    Kernel(__file__, name, packed=True) for name in ("moments", "normalise", "gradient_sums", "gradient")
)


def batch_norm(
    feat: Tensor, weight: Tensor, bias: Tensor, mass: Tensor, eps: float, slope: float
) -> tuple[Tensor, Tensor, Tensor]:
    feat, (rows, channels) = feat.contiguous(), feat.shape
    chunks = feat.new_empty(-(-rows // CHUNK), 3, channels, dtype=torch.float64)
    _moments(len(chunks), channels, feat, mass, rows, CHUNK, chunks)
    mean, var, out = mass.new_empty(channels), mass.new_empty(channels), torch.empty_like(feat)
    _statistics(channels, 1, feat, chunks.sum(0), mean, var)
    _normalise(rows, channels, feat, weight.float(), bias.float(), mean, var, eps, slope, out)
    return out, mean, var


def batch_norm_backward(
    grad: Tensor,
    feat: Tensor,
    weight: Tensor,
    bias: Tensor,
    mass: Tensor,
    mean: Tensor,
    var: Tensor,
    eps: float,
    slope: float,
) -> tuple[Tensor, Tensor, Tensor]:
    rows, channels = feat.shape
    shared = feat.contiguous(), weight.float(), bias.float(), mean, var, eps, slope, grad.contiguous()
    chunks, out = mass.new_empty(-(-rows // CHUNK), 2, channels), feat.new_empty(rows, channels)
    _gradient_sums(len(chunks), channels, *shared, rows, CHUNK, chunks)
    sums = chunks.sum(0)
    _gradient(rows, channels, *shared, mass, sums, out)
    return out, sums[1].to(weight.dtype, copy=True), sums[0].to(bias.dtype, copy=True)
