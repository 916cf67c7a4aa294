"""Replay a frozen network as CUDA graphs. At these sizes, launching its kernels takes longer than running them.

A graph has fixed sizes, so a batch is rounded up to a bucket. The extra points form a cloud of their own, which no
other cloud can feel.
"""

import gc
import logging
import math
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

import pv_ops
from pv_models.devices import gist
from pv_models.layers import Geometry

MAX_POINTS, MAX_CLOUDS = 2**18, 256  # beyond these, launches no longer matter, and a graph would hold much memory
MAX_GRAPHS = 32  # of one network; the one used longest ago goes first
LEAST_POINTS = 1024

Run = Callable[[Geometry, Tensor, Tensor | None], Tensor]  # from geometry, feat and category to a row for each point


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    pos: Tensor
    feat: Tensor
    batch: Tensor
    category: Tensor | None
    out: Tensor


class Graphs:
    """The graphs of one network. They share their working memory, and so run one at a time. A copy starts empty."""

    def __init__(self) -> None:
        self.held: dict[Hashable, _Graph | None] = {}  # None where capture failed
        self._addresses: list[int] = []
        self._lock = threading.Lock()
        self._done: torch.cuda.Event | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Graphs, ()

    def replay(
        self,
        network: nn.Module,
        run: Run,
        pos: Tensor,
        feat: Tensor,
        batch: Tensor | None,
        category: Tensor | None,
        categories: int,
    ) -> Tensor | None:
        """What `run` gives, or None if the network must run eagerly, which is also how bad input gets its error."""
        addresses: list[int] = []
        if not (_is_plain_call(pos, feat) and _is_frozen(network, pos.device, addresses)):
            return None
        if not (clouds := _count_clouds(pos, feat, batch, category, categories)):
            return None
        points = _bucket(max(len(pos), LEAST_POINTS))
        sizes = points, _bucket(clouds + (points > len(pos)))
        key = sizes, pos.dtype, feat.dtype, _settings(feat)
        with self._lock:
            if addresses != self._addresses:  # the weights have moved
                self._wait()
                self.held, self._addresses, self._done = {}, addresses, None
            if key not in self.held:
                with torch.inference_mode(False), torch.no_grad():
                    graph = self._capture(run, *sizes, pos, feat, category)
            else:
                graph = self.held.pop(key)
            self.held[key] = graph
            if len(self.held) > MAX_GRAPHS:
                del self.held[next(iter(self.held))]
            return None if graph is None else self._launch(graph, clouds, pos, feat, batch, category)

    def _wait(self) -> None:
        """Until the last replay has ended, after which graphs may be dropped."""
        if self._done is not None:
            self._done.synchronize()

    def _capture(
        self, run: Run, points: int, clouds: int, pos: Tensor, feat: Tensor, category: Tensor | None
    ) -> _Graph | None:
        pos, feat = pos.new_zeros(points, 3), feat.new_zeros(points, feat.shape[1])
        batch = torch.arange(points, device=pos.device) * clouds // points
        category = None if category is None else category.new_zeros(clouds)
        try:
            run(Geometry(pos, batch, clouds=clouds), feat, category)  # compiles and loads what capture may not
        except (torch.OutOfMemoryError, ValueError) as error:  # padding needs more, and has more voxels to count
            self._give_way(error)
            return None
        graph = torch.cuda.CUDAGraph()
        pool = next((held.graph.pool() for held in self.held.values() if held is not None), None)
        try:
            with _recording(graph, pool, pos.device):
                out = run(Geometry(pos, batch, clouds=clouds), feat, category)
        except torch.OutOfMemoryError as error:
            self._give_way(error)
            return None
        except RuntimeError as error:  # torch does not recover from a capture that CUDA has broken off
            error.add_note("This happened while capturing a CUDA graph. optimize(model, graphs=False) captures none.")
            raise
        return _Graph(graph, pos, feat, batch, category, out)

    def _give_way(self, error: Exception) -> None:
        """Leave all memory to the eager run."""
        _notice(type(error).__name__, gist(error))
        self._wait()
        self.held = {key: None for key, graph in self.held.items() if graph is None}

    def _launch(
        self, graph: _Graph, clouds: int, pos: Tensor, feat: Tensor, batch: Tensor | None, category: Tensor | None
    ) -> Tensor:
        n, stream = len(pos), torch.cuda.current_stream(pos.device)
        if self._done is None:
            self._done = torch.cuda.Event()
        else:
            self._done.wait(stream)  # the last call may have used another stream
        graph.pos[:n], graph.feat[:n], graph.batch[:n] = pos, feat, 0 if batch is None else batch
        if n < len(graph.batch):
            graph.batch[n:] = clouds
        if graph.category is not None and category is not None:
            graph.category[:clouds] = category
        graph.graph.replay()
        out = graph.out[:n].clone()
        self._done.record(stream)
        return out


_capturing = threading.Lock()  # torch allows one capture at a time


@contextmanager
def _recording(graph: torch.cuda.CUDAGraph, pool: Any, device: torch.device) -> Iterator[None]:
    with _capturing, torch.cuda.stream(stream := _side_stream(device)), ExitStack() as afterwards:
        if gc.isenabled():  # collecting another graph would break the capture
            gc.disable()
            afterwards.callback(gc.enable)
        # As in torch.compile: cuBLAS then takes its workspace from this pool. torch may free a shared one at any time.
        torch._C._cuda_clearCublasWorkspaces()
        afterwards.callback(torch._C._cuda_clearCublasWorkspaces)
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            yield


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Graphs can share memory only if they were captured on one stream."""
    return torch.cuda.Stream(device)


@cache
def _notice(kind: str, cause: str) -> None:
    logging.getLogger("pv_models").warning("running without a CUDA graph, after %s: %s", kind, cause)


def _bucket(size: int) -> int:
    """The next of four sizes in each doubling, so at most a quarter more."""
    step = 1 << max(size.bit_length() - 3, 0)
    return -(-size // step) * step


def _on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def _is_plain_call(pos: Tensor, feat: Tensor) -> bool:
    """Whether nothing needs to see the operations one by one."""
    if torch.compiler.is_compiling() or not (_on_gpu(pos) and feat.device == pos.device and 1 < len(pos) <= MAX_POINTS):
        return False
    return not (
        (torch.is_grad_enabled() and (pos.requires_grad or feat.requires_grad))
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or is_in_torch_dispatch_mode()
        or torch.jit.is_tracing()
        or torch.cuda.is_current_stream_capturing()
    )


def _is_frozen(module: nn.Module, device: torch.device, addresses: list[int]) -> bool:
    """Whether its layers are as `optimize` left them, without hooks. Collects the addresses that a graph would hold."""
    for tensor in (*module._parameters.values(), *module._buffers.values()):
        if tensor is not None:
            if tensor.requires_grad or tensor.device != device:
                return False
            addresses.append(tensor.data_ptr())
    for layer in module._modules.values():
        if layer is not None and (
            layer.training
            or layer._forward_hooks
            or layer._forward_pre_hooks
            or not _is_frozen(layer, device, addresses)
        ):
            return False
    return True


def _settings(feat: Tensor) -> Hashable:
    """All else that decides which kernels run."""
    return (
        pv_ops.has_kernels(feat),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
        torch.backends.cuda.matmul.fp32_precision,
        torch.are_deterministic_algorithms_enabled(),
    )


def _count_clouds(pos: Tensor, feat: Tensor, batch: Tensor | None, category: Tensor | None, categories: int) -> int:
    """B, or 0 if the input is bad or has too many clouds. This is a call's only wait for the GPU."""

    def is_vector(tensor: object, *dtypes: torch.dtype) -> bool:
        return (
            isinstance(tensor, Tensor) and tensor.ndim == 1 and tensor.dtype in dtypes and tensor.device == pos.device
        )

    facts = {"pos": pos.sum(dtype=torch.float32), "feat": feat.sum(dtype=torch.float32)}
    if batch is not None:
        if not is_vector(batch, torch.int32, torch.int64) or len(batch) != len(pos):
            return 0
        facts |= {"first": batch[0], "last": batch[-1], "sorted": (batch[1:] >= batch[:-1]).all()}
    if category is not None:
        if not (is_vector(category, torch.int64) and len(category)):
            return 0
        facts["least"], facts["most"] = category.aminmax()
    known = {"first": 0, "last": 0, "sorted": 1} | dict(
        zip(facts, torch.stack([*facts.values()]).tolist(), strict=True)
    )
    clouds = int(known["last"]) + 1
    fits = (
        math.isfinite(known["pos"] + known["feat"]) and known["first"] >= 0 and known["sorted"] and clouds <= MAX_CLOUDS
    )
    if category is None:
        return clouds if fits and not categories else 0
    return clouds if fits and len(category) == clouds and known["least"] >= 0 and known["most"] < categories else 0
