from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from pv_ops._jit import Kernel, empty, inline, share
from pv_ops._vector import LANES, load, splat, store, where_positive

CHUNK = 64  # rows summed in float32; chunks are then added in float64, in a fixed order
MEAN, SCALE, BIAS = range(3)  # the rows of `affine`


@Kernel
def _moments(parts: int, feat: np.ndarray, mass: np.ndarray, out: np.ndarray) -> None:
    """Four rows per chunk: its mass, its mean, and the first two moments about that rounded mean."""
    for part in prange(parts):
        first, last = share(len(out) // 4, part, parts)
        for chunk in range(first, last):
            rows = range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(feat)))
            for c in range(0, feat.shape[1], LANES):
                total, mean, offset, square = 0.0, splat(0), splat(0), splat(0)
                for n in rows:
                    total, mean = total + mass[n], mean + load(feat, n, c) * mass[n]
                mean = mean * (1 / max(total, 1e-30))
                for n in rows:
                    centred = load(feat, n, c) - mean
                    offset, square = offset + centred * mass[n], square + centred * mass[n] * centred
                store(out, 4 * chunk, c, splat(total))
                store(out, 4 * chunk + 1, c, mean)
                store(out, 4 * chunk + 2, c, offset)
                store(out, 4 * chunk + 3, c, square)


@Kernel
def _normalise(parts: int, feat: np.ndarray, affine: np.ndarray, slope: float, out: np.ndarray) -> None:
    for part in prange(parts):
        start, end = share(len(feat), part, parts)
        for n in range(start, end):
            for c in range(0, feat.shape[1], LANES):
                y = (load(feat, n, c) - load(affine, MEAN, c)) * load(affine, SCALE, c) + load(affine, BIAS, c)
                store(out, n, c, where_positive(y, y, y * slope))


@inline
def _before_activation(
    feat: np.ndarray, grad: np.ndarray, affine: np.ndarray, slope: float, n: int, c: int
) -> tuple[Any, Any]:
    """The centred input, and the gradient ahead of the activation."""
    centred, g = load(feat, n, c) - load(affine, MEAN, c), load(grad, n, c)
    return centred, where_positive(centred * load(affine, SCALE, c) + load(affine, BIAS, c), g, g * slope)


@Kernel
def _grad_sums(
    parts: int, feat: np.ndarray, grad: np.ndarray, affine: np.ndarray, slope: float, out: np.ndarray
) -> None:
    """Two rows per chunk: the gradient summed alone, and times the centred input."""
    for part in prange(parts):
        first, last = share(len(out) // 2, part, parts)
        for chunk in range(first, last):
            for c in range(0, feat.shape[1], LANES):
                plain, weighted = splat(0), splat(0)
                for n in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(feat))):
                    centred, g = _before_activation(feat, grad, affine, slope, n, c)
                    plain, weighted = plain + g, weighted + g * centred
                store(out, 2 * chunk, c, plain)
                store(out, 2 * chunk + 1, c, weighted)


@Kernel
def _grad_feat(
    parts: int,
    feat: np.ndarray,
    grad: np.ndarray,
    mass: np.ndarray,
    affine: np.ndarray,
    sums: np.ndarray,
    slope: float,
    out: np.ndarray,
) -> None:
    for part in prange(parts):
        start, end = share(len(feat), part, parts)
        for n in range(start, end):
            for c in range(0, feat.shape[1], LANES):
                centred, g = _before_activation(feat, grad, affine, slope, n, c)
                through_statistics = (load(sums, 0, c) + centred * load(sums, 1, c)) * mass[n]
                store(out, n, c, (g - through_statistics) * load(affine, SCALE, c))


def _per_chunk(feat: Tensor, values: int) -> Tensor:
    return empty(-(-len(feat) // CHUNK), values, feat.shape[1])


def _affine(weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor, eps: float) -> Tensor:
    return torch.stack([mean, weight * (var + eps).rsqrt(), bias.float()])


def batch_norm(
    feat: Tensor, weight: Tensor, bias: Tensor, mass: Tensor, eps: float, slope: float
) -> tuple[Tensor, Tensor, Tensor]:
    chunks = _per_chunk(feat, 4)
    _moments(feat, mass, chunks.flatten(0, 1))
    total, centre, offset, square = chunks.double().unbind(1)
    mean = (total * centre + offset).sum(0) / total.sum(0)
    shift = centre - mean
    var = (square + shift * (2 * offset + total * shift)).sum(0) / total.sum(0)
    mean, var, out = mean.float(), var.float(), empty(*feat.shape)
    _normalise(feat, _affine(weight, bias, mean, var, eps), slope, out)
    return out.to(feat.dtype), mean, var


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
    affine, inverse = _affine(weight, bias, mean, var, eps), (var + eps).rsqrt()
    grad, chunks, out = grad.contiguous(), _per_chunk(feat, 2), empty(*feat.shape)
    _grad_sums(feat, grad, affine, slope, chunks.flatten(0, 1))
    plain, weighted = chunks.sum(0, dtype=torch.float64).float()
    _grad_feat(feat, grad, mass, affine, torch.stack([plain, weighted * inverse**2]), slope, out)
    return out.to(feat.dtype), (weighted * inverse).to(weight.dtype), plain.to(bias.dtype, copy=True)
