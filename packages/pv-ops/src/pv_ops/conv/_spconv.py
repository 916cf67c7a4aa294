"""Table convolution by spconv's native kernels, which take the table as lists of pairs."""

from contextlib import AbstractContextManager, nullcontext
from types import FunctionType
from typing import Any

import torch
import torch.nn.functional as F
from spconv.cppconstants import CPU_ONLY_BUILD  # type: ignore
from spconv.pytorch import ops  # type: ignore
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

_openmp = ThreadpoolController().select(user_api="openmp")
_backward = ops.indice_conv_backward
if CPU_ONLY_BUILD:  # it asks for a CUDA stream that it never uses; a private copy leaves spconv itself unpatched
    _names = vars(ops) | {"get_current_stream": lambda: 0}
    _backward = FunctionType(_backward.__code__, _names, argdefs=_backward.__defaults__)


def _without_races() -> AbstractContextManager[Any]:
    """The threads of the CPU build's scatter overwrite each other's pointers. The limit binds only the caller."""
    torch.get_num_threads()  # torch sets a new thread's count on first use, which would lift the limit
    return _openmp.limit(limits=1) if CPU_ONLY_BUILD else nullcontext()


def _pairs(table: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """(2, K, P): each tap's input rows and their output rows, then padding; and (K,): how many there are."""
    present = ((table >= 0) & (table < rows)).T
    counts = present.sum(1, dtype=torch.int32)
    outputs = (~present).contiguous().argsort(dim=1, stable=True)[:, : int(counts.max())]
    return torch.stack([table.T.gather(1, outputs).int(), outputs.int()]), counts


class _Convolution(Function):
    """filters is (Cout, K, Cin)."""

    @staticmethod
    def forward(ctx: Any, feat: Tensor, filters: Tensor, pairs: Tensor, counts: Tensor, rows: int) -> Tensor:
        ctx.save_for_backward(feat, filters, pairs, counts)
        with _without_races():
            return ops.indice_conv(feat, filters, pairs, counts, rows)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        feat, filters, pairs, counts = ctx.saved_tensors
        with _without_races():
            return *_backward(feat, filters, grad, pairs, counts), None, None, None


def table_conv(feat: Tensor, weight: Tensor, table: Tensor, bias: Tensor, group: Tensor | None, slope: float) -> Tensor:
    if not (feat.is_cpu or (feat.is_cuda and not CPU_ONLY_BUILD)):
        raise ValueError(f"this build of spconv cannot run on {feat.device}; use backend='auto'")
    pairs, counts = _pairs(table, len(feat))
    if pairs.numel() and weight.numel():
        dtype = torch.promote_types(feat.dtype, torch.float32)
        filters = weight.to(dtype).permute(2, 0, 1).contiguous()
        out = _Convolution.apply(feat.to(dtype), filters, pairs, counts, len(table))
    else:  # spconv refuses empty work; this is zero, and so are its gradients
        out = (feat[:0] @ weight[0]).sum(0).expand(len(table), -1)
    return F.leaky_relu(out + (bias if group is None else bias[group]), slope).to(weight.dtype)
