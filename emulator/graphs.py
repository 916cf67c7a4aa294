"""CUDA graphs on the CPU: a recording of operators and launches, replayed on the same memory.

As on a GPU, what Python computed while recording stays fixed, and the recording may not involve the host.
"""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
_recording = []


def needs_host(operator, args, kwargs):
    """Whether a GPU would wait for the host here, or the host for the GPU."""
    if operator in (aten.index.Tensor, aten.index_put.default, aten.index_put_.default):
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if operator is aten.repeat_interleave.Tensor:
        return kwargs.get("output_size") is None
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return operator is aten.lift_fresh.default or bool(tags & set(operator.tags))


def recorded(launch):
    """A launch that a graph can hold."""

    def run(*args, **kwargs):
        if _recording:
            _recording[-1].steps.append(partial(launch, *args, **kwargs))
        with _disable_current_modes():
            return launch(*args, **kwargs)

    return run


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.steps, self.made = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with self:
            if (out := operator.decompose(*args, **kwargs) if _is_composite(operator) else None) is not None:
                return out
        if needs_host(operator, args, kwargs):
            _refuse(operator)
        out = operator(*args, **kwargs)
        if operator._schema.is_mutable:
            self.steps.append(partial(operator, *args, **kwargs))
        elif not operator.is_view and operator is not aten._unsafe_view.default:
            self.made += tree_leaves(out)
            if "empty" not in operator.__name__:
                self.steps.append(partial(_repeat, out, operator, args, kwargs))
        return out

    def pool(self):
        return self

    def spoil(self):
        """Nothing is computed during capture, and nothing survives from one replay to the next."""
        for tensor in self.made:
            tensor.untyped_storage().fill_(0x7F)

    @torch.inference_mode()
    def replay(self):
        self.spoil()
        for step in self.steps:
            step()


def _is_composite(operator):
    return operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)


def _repeat(out, operator, args, kwargs):
    for old, new in zip(tree_leaves(out), tree_leaves(operator(*args, **kwargs)), strict=True):
        old.copy_(new)


def _refuse(what):
    raise RuntimeError(f"operation not permitted when stream is capturing: {what}")


def is_capturing():
    return bool(_recording)


@contextmanager
def capture(graph, pool=None, stream=None, capture_error_mode="global"):
    """In place of `torch.cuda.graph`."""
    if pool is not None:
        graph.made = pool.made
    _recording.append(graph)
    try:
        with (
            patch("pv_ops._dispatch.is_in_torch_dispatch_mode", bool),  # so that it sees inside our operators
            patch.object(torch.Tensor, "tolist", lambda _: _refuse("tolist")),
            graph,
        ):
            yield
    finally:
        _recording.pop()
    graph.spoil()
