"""The registered operator, which is its own gradient."""

from typing import Any

from torch import Tensor
from torch.library import register_autograd

from pv_ops._dispatch import kernel


@kernel
def dropout(feat: Tensor, seed: Tensor, rate: float, backend: str) -> Tensor:
    return feat.new_empty(feat.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, seed, ctx.rate, ctx.backend = inputs
    ctx.save_for_backward(seed)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (seed,) = ctx.saved_tensors
    return dropout(grad, seed, ctx.rate, ctx.backend), None, None, None


register_autograd("pv_ops::dropout", _backward, setup_context=_save)
