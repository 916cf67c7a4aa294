from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from pv_ops._jit import Kernel, empty, share

CHUNK = 256  # rows summed in float32; chunks are then added in float64, in a fixed order


@Kernel
def _moments(parts: int, feat: np.ndarray, mass: np.ndarray, out: np.ndarray) -> None:
    """Per chunk: its mass, its mean, and the first two moments about that rounded mean."""
    for part in prange(parts):
        first, last = share(len(out), part, parts)
        for chunk in range(first, last):
            rows = range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(feat)))
            total, mean, offset, square = out[chunk, 0], out[chunk, 1], out[chunk, 2], out[chunk, 3]
            chunk_mass = 0.0
            for n in rows:
                m = mass[n]
                chunk_mass += m
                for c in range(len(mean)):
                    mean[c] += m * feat[n, c]
            for c in range(len(mean)):
                total[c], mean[c] = chunk_mass, mean[c] / max(chunk_mass, 1e-30)
            for n in rows:
                m = mass[n]
                for c in range(len(mean)):
                    centred = feat[n, c] - mean[c]
                    offset[c] += m * centred
                    square[c] += m * centred * centred


@Kernel
def _normalise(parts: int, feat: np.ndarray, affine: np.ndarray, slope: np.float32, out: np.ndarray) -> None:
    mean, scale, bias = affine[0], affine[1], affine[2]
    for part in prange(parts):
        start, end = share(len(feat), part, parts)
        for n in range(start, end):
            for c in range(len(mean)):
                y = (feat[n, c] - mean[c]) * scale[c] + bias[c]
                out[n, c] = y if y > 0 else y * slope


@Kernel
def _grad_sums(
    parts: int, feat: np.ndarray, grad: np.ndarray, affine: np.ndarray, slope: np.float32, out: np.ndarray
) -> None:
    """Per chunk: the gradient before the activation, summed alone and times the centred input."""
    mean, scale, bias = affine[0], affine[1], affine[2]
    for part in prange(parts):
        first, last = share(len(out), part, parts)
        for chunk in range(first, last):
            plain, weighted = out[chunk, 0], out[chunk, 1]
            for n in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(feat))):
                for c in range(len(mean)):
                    centred = feat[n, c] - mean[c]
                    g = grad[n, c] * (np.float32(1) if centred * scale[c] + bias[c] > 0 else slope)
                    plain[c] += g
                    weighted[c] += g * centred


@Kernel
def _grad_feat(
    parts: int,
    feat: np.ndarray,
    grad: np.ndarray,
    mass: np.ndarray,
    affine: np.ndarray,
    sums: np.ndarray,
    slope: np.float32,
    out: np.ndarray,
) -> None:
    mean, scale, bias, through_mean, through_var = affine[0], affine[1], affine[2], sums[0], sums[1]
    for part in prange(parts):
        start, end = share(len(feat), part, parts)
        for n in range(start, end):
            m = mass[n]
            for c in range(len(mean)):
                centred = feat[n, c] - mean[c]
                g = grad[n, c] * (np.float32(1) if centred * scale[c] + bias[c] > 0 else slope)
                out[n, c] = scale[c] * (g - m * (through_mean[c] + centred * through_var[c]))


def _per_chunk(feat: Tensor, values: int) -> Tensor:
    return feat.new_zeros(-(-len(feat) // CHUNK), values, feat.shape[1])


class _BatchNorm(Function):
    @staticmethod
    def forward(
        ctx: Any, feat: Tensor, weight: Tensor, bias: Tensor, mass: Tensor, eps: float, slope: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        chunks = _per_chunk(feat, 4)
        _moments(feat, mass, chunks)
        total, centre, offset, square = chunks.double().unbind(1)
        mean = (total * centre + offset).sum(0) / total.sum(0)
        shift = centre - mean
        var = (square + shift * (2 * offset + total * shift)).sum(0) / total.sum(0)
        mean, var = mean.float(), var.float()

        inverse = (var + eps).rsqrt()
        affine, out = torch.stack([mean, weight * inverse, bias]), empty(*feat.shape)
        ctx.slope = np.float32(slope)
        _normalise(feat, affine, ctx.slope, out)
        ctx.save_for_backward(feat, mass, affine, inverse)
        ctx.mark_non_differentiable(mean, var)
        return out, mean, var

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        feat, mass, affine, inverse = ctx.saved_tensors
        grad, chunks, out = grad.contiguous(), _per_chunk(feat, 2), empty(*feat.shape)
        _grad_sums(feat, grad, affine, ctx.slope, chunks)
        plain, weighted = chunks.sum(0, dtype=torch.float64).float()
        _grad_feat(feat, grad, mass, affine, torch.stack([plain, weighted * inverse**2]), ctx.slope, out)
        return out, weighted * inverse, plain, None, None, None


batch_norm = _BatchNorm.apply
