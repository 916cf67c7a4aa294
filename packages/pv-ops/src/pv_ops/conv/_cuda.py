"""Launch the Triton kernels. Tiles follow from the sizes alone: tuning by the clock would vary the bits."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from triton import cdiv, next_power_of_2

from pv_ops import _gpu
from pv_ops._gpu.kernel import common_device
from pv_ops.conv import _triton

HALVES = {torch.float16: tl.float16, torch.bfloat16: tl.bfloat16}
LEAST_STEPS = 4  # of a sum, for a program that takes a share of it


def product(
    feats: list[Tensor],
    table: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    group: Tensor | None,
    slope: float,
    rounded: bool,
    check: bool,
) -> Tensor:
    device, widths = common_device(weight, bias, group, table, *feats), tuple(feat.shape[1] for feat in feats)
    weight = weight[None] if table is None else weight
    (taps, _, after), rows = weight.shape, len(feats[0] if table is None else table)
    out = weight.new_empty(rows, after)
    if not out.numel():
        return out
    processors, options = _gpu.processors(device), _arithmetic(torch.bfloat16 if rounded else weight.dtype)
    large = after >= 128 and cdiv(rows, 128) * cdiv(after, 128) >= processors
    tile = {"ROWS": 128, "OUT": 128} if large else {"ROWS": 64, "OUT": _side(after, 64)}
    tiles, depth = cdiv(rows, tile["ROWS"]) * cdiv(after, tile["OUT"]), _side(max(widths), 32)
    # Too few tiles to fill the GPU share out their sums.
    splits = max(min(processors // tiles, taps * cdiv(max(widths), depth) // LEAST_STEPS), 1)
    epilogue = bias.contiguous(), _contiguous(group), rows, after, len(bias), float(slope)
    operands = tuple(map(_contiguous, feats)), widths, _contiguous(table), len(feats[0]), taps, weight, *weight.stride()
    options |= {"IN": depth, "num_warps": 8 if large else 4, "num_stages": 2 if large else 3, **tile}
    with torch.cuda.device_of(out):
        if splits == 1:
            _triton.product[tiles,](out, *epilogue, *operands, **options)
        else:
            parts = out.new_empty(splits, rows, after, dtype=torch.float32)
            _triton.product[tiles, splits](parts, None, None, *epilogue[2:], *operands, **options)
            _triton.finish[cdiv(rows, 16) * cdiv(after, 32),](out, *epilogue, parts, splits, ROWS=16, OUT=32)
    return out


def weight_product(feats: list[Tensor], table: Tensor | None, grad: Tensor) -> Tensor:
    parts = [_weight_product(feat.contiguous(), _contiguous(table), grad.contiguous()) for feat in feats]
    return (parts[0] if len(parts) == 1 else torch.cat(parts, 1)).to(grad.dtype)


def _weight_product(feat: Tensor, table: Tensor | None, grad: Tensor) -> Tensor:
    (inputs, before), (rows, after), taps = feat.shape, grad.shape, 1 if table is None else table.shape[1]
    if not feat.numel() or not grad.numel():
        return grad.new_zeros(taps, before, after, dtype=torch.float32)
    options = _arithmetic(grad.dtype) | {"ROWS": 32, "IN": _side(before, 64), "OUT": _side(after, 64)}
    tiles = cdiv(before, options["IN"]) * cdiv(after, options["OUT"])
    splits = max(min(4 * _gpu.processors(grad.device) // (tiles * taps), rows // (options["ROWS"] * LEAST_STEPS)), 1)
    parts = grad.new_empty(splits, taps, before, after, dtype=torch.float32)
    with torch.cuda.device_of(parts):
        launch = _triton.weight_product[tiles, taps, splits]
        launch(parts, feat, table, grad, rows, inputs, taps, before, after, **options)
    return parts.sum(0)


def _arithmetic(dtype: torch.dtype) -> dict[str, Any]:
    """Unless torch's products may use TF32, three TF32 products stand for one in float32, at about its accuracy."""
    exact = dtype not in HALVES and torch.backends.cuda.matmul.fp32_precision != "tf32"
    return {"OPERAND": HALVES.get(dtype, tl.float32), "PRECISION": "tf32x3" if exact else "tf32"}


def _side(size: int, most: int) -> int:
    return min(max(next_power_of_2(size), 16), most)


def _contiguous(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()
