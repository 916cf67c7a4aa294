"""Matrix products with fused bias and activation: over a neighbour table, or row by row."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from pv_ops import _gpu
from pv_ops._checks import as_index, check_features, check_shape, check_slope
from pv_ops._dispatch import Backend, choose, load_backend
from pv_ops.conv import _ops, reference
from pv_ops.profiling import reports

Precision = Literal["float32", "bfloat16"]
_KERNELS = "numba", "cuda"


@reports("computation")
def table_conv(
    feat: Tensor,
    weight: Tensor,
    table: Tensor,
    bias: Tensor | None = None,
    *,
    group: Tensor | None = None,
    slope: float = 1.0,
    precision: Precision = "float32",
    check: bool = True,
    backend: Backend = "auto",
) -> Tensor:
    """Sparse convolution: out[m] = leaky_relu(bias + sum over k of feat[table[m, k]] @ weight[k], slope).

    Args:
        feat: (N, Cin) float. It, weight and bias receive gradients.
        weight: (K, Cin, Cout).
        table: (M, K) integers in [0, N), or -1 for an absent neighbour. As in any convolution,
            a column names a row at most once; feat's gradient raises otherwise. The kernel maps build such tables.
        bias: (Cout,), or (G, Cout) together with group.
        group: (M,) integers in [0, G): which bias each output row takes.
        slope: of the activation below zero, from 0 (ReLU) to 1 (none).
        precision: "bfloat16" rounds feat and weight to it. Sums and the result keep their own precision.
        check: False skips the checks of table and group, for ones known to be right.

    Returns:
        (M, Cout), dtype of weight. On the CPU a row's bits depend neither on other rows nor on the thread count.

    Example:
        >>> feat, weight = torch.tensor([[1.0], [2.0]]), torch.tensor([[[10.0]], [[1.0]]])
        >>> table_conv(feat, weight, torch.tensor([[0, 1], [1, -1]])).tolist()
        [[12.0], [20.0]]
    """
    check_shape("table", table, None, None)
    if table.shape[1] == 0:
        raise ValueError("table has no columns; it needs one for each tap of the kernel")
    check_features("weight", weight, table.shape[1], None, None)
    check_features("feat", feat, None, weight.shape[1])
    table = as_index("table", table, -1, feat.shape[0], check)
    bias, group = _epilogue(weight, bias, group, slope, table.shape[0], check)
    [feat], weight = _autocast([feat], weight)
    if (backend := choose(backend, feat, weight, table, bias, group, extra="spconv", triton=True)) in _KERNELS:
        return _ops.product([feat], table, weight, bias, group, slope, _rounds(precision), check, backend)
    if _rounds(precision):
        feat, weight = reference.rounded(feat), reference.rounded(weight)
    run = reference if backend == "reference" else load_backend(__name__, backend, extra="spconv")
    return run.table_conv(feat, weight, table, bias, group, slope)


@reports("computation")
def linear(
    feat: Tensor | Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: Tensor | None = None,
    slope: float = 1.0,
    precision: Precision = "float32",
    check: bool = True,
    backend: Backend = "auto",
) -> Tensor:
    """leaky_relu(feat @ weight + bias, slope), with the other arguments as in `table_conv`.

    Args:
        feat: (N, Cin), or several (N, Ci) that act as if joined along the channels, without the copy.
        weight: (Cin, Cout).
    """
    feats = [feat] if isinstance(feat, Tensor) else list(feat)
    rows, channels = None, 0
    for part in feats:
        check_features("feat", part, rows, None)
        rows, channels = part.shape[0], channels + part.shape[1]
    if rows is None:
        raise ValueError("feat must hold at least one tensor")
    check_features("weight", weight, channels, None)
    bias, group = _epilogue(weight, bias, group, slope, rows, check)
    feats, weight = _autocast(feats, weight)
    if (backend := choose(backend, *feats, weight, bias, group, triton=True)) in _KERNELS:
        return _ops.product(feats, None, weight, bias, group, slope, _rounds(precision), check, backend)
    if _rounds(precision):
        feats, weight = [reference.rounded(part) for part in feats], reference.rounded(weight)
    return reference.linear(feats, weight, bias, group, slope)


def _autocast(feats: list[Tensor], weight: Tensor) -> tuple[list[Tensor], Tensor]:
    """Under CUDA autocast, the operands in its dtype, as torch's own products take them."""
    if not (_gpu.on_gpu(weight) and torch.is_autocast_enabled("cuda")) or weight.dtype == torch.float64:
        return feats, weight
    dtype = torch.get_autocast_dtype("cuda")
    return [feat.to(dtype) for feat in feats], weight.to(dtype)


def _rounds(precision: Precision) -> bool:
    if precision not in ("float32", "bfloat16"):
        raise ValueError(f"precision must be 'float32' or 'bfloat16', not {precision!r}")
    return precision == "bfloat16"


def _epilogue(
    weight: Tensor, bias: Tensor | None, group: Tensor | None, slope: float, rows: int, check: bool
) -> tuple[Tensor, Tensor | None]:
    """Validate what follows the product."""
    channels = weight.shape[-1]
    check_slope(slope)
    if bias is None:
        bias = weight.new_zeros(channels)
    if group is None:
        check_features("bias", bias, channels)
        return bias, None
    check_features("bias", bias, None, channels)
    check_shape("group", group, rows)
    if rows and not bias.shape[0]:
        raise ValueError("bias has no rows for group to name")
    return bias, as_index("group", group, 0, bias.shape[0], check)
