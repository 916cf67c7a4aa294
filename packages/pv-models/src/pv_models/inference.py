"""Turn a trained network into a faster one for inference."""

from copy import deepcopy
from typing import TypeVar

from torch import nn

from pv_models.graphs import Graphs
from pv_models.layers.dense import Affine
from pv_models.layers.elu import EluChain, EluDense
from pv_models.networks.pooled import Pooled
from pv_ops import Precision

M = TypeVar("M", bound=nn.Module)


def optimize(model: M, precision: Precision = "float32", *, graphs: bool = True) -> M:
    """A frozen copy with batch norm folded into the weights and activations fused, called like the original.

    Any module will do: our layers inside it are tuned, and the rest is only put in eval mode.
    "bfloat16" rounds the operands of their products, which on a CPU pays only on AMD's with AVX-512 BF16.
    With `graphs`, PVCNN and PointNet's segmenters replay CUDA graphs when they are called on a GPU.
    """
    if precision not in ("float32", "bfloat16"):
        raise ValueError(f"precision must be 'float32' or 'bfloat16', not {precision!r}")
    fast = deepcopy(model).eval().requires_grad_(False)
    for layer in list(fast.modules()):
        if isinstance(layer, EluChain):  # met before the layers inside it
            layer.fold()
        if isinstance(layer, Affine | EluDense):
            layer.fold()
            layer.precision = precision
        if isinstance(layer, Pooled):
            layer.graphs = Graphs() if graphs and layer.capturable and layer.config.labels == "points" else None
        if isinstance(layer, nn.Dropout):
            layer.p = 0  # the network around it may be put in training mode
    return fast
