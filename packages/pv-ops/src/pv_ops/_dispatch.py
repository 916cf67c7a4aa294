"""Choose the module that runs an operator, and present operators to torch."""

from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from types import ModuleType
from typing import Any, Literal, cast

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.jit import is_tracing
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from pv_ops import _gpu
from pv_ops._blocks import is_transformed
from pv_ops.profiling import F, reports

Backend = Literal["auto", "reference", "numba", "cuda", "scatter", "spconv"]


def choose(
    backend: Backend, *tensors: Tensor | None, extra: Backend | None = None, doubles: bool = False, triton: bool = False
) -> Backend:
    """The backend for these tensors. One asked for by name runs or raises.

    Args:
        extra: an optional backend that the operator has.
        doubles: whether its Numba kernels take float64.
        triton: whether its GPU kernels need Triton.
    """
    # Kernels see only plain memory, so they would drop what these transforms wrap around a tensor.
    if is_transformed():
        if backend not in ("auto", "reference"):
            raise ValueError(f"torch.func and forward-mode gradients need the reference, not backend={backend!r}")
        return "reference"
    if backend == "reference" or backend == extra:
        return backend
    if backend not in ("auto", "numba", "cuda"):
        names = ", ".join(repr(name) for name in ("auto", "reference", "numba", "cuda", extra) if name)
        raise ValueError(f"backend must be one of {names}, not {backend!r}")
    if backend == "cuda" or (backend == "auto" and _gpu.on_gpu(cast(Tensor, tensors[0]))):
        return _choose_on_gpu([tensor for tensor in tensors if tensor is not None], triton, backend == "cuda")
    fits = True
    for tensor in tensors:
        fits = fits and (tensor is None or (tensor.is_cpu and (doubles or tensor.dtype != torch.float64)))
    if backend == "numba" and not fits:
        raise ValueError("the numba backend takes CPU tensors of at most 32-bit floats; use backend='auto'")
    return "numba" if fits else "reference"


def _choose_on_gpu(tensors: list[Tensor], triton: bool, named: bool) -> Backend:
    if not (named or _gpu.wanted):
        return "reference"
    fits = all(_gpu.on_gpu(tensor) and tensor.dtype != torch.float64 for tensor in tensors)
    if named and not fits:
        raise ValueError("the cuda backend takes CUDA tensors of at most 32-bit floats; use backend='auto'")
    return "cuda" if fits and _gpu.starts(tensors[0].device, triton, named) else "reference"


def has_kernels(feat: Tensor) -> bool:
    """Whether backend="auto" runs kernels on such a tensor, products included, rather than the references."""
    return choose("auto", feat, triton=True) != "reference"


@cache
def _module(package: str, backend: Backend) -> ModuleType:
    try:
        return import_module(f"{package}.{'reference' if backend == 'reference' else '_' + backend}")
    except ModuleNotFoundError as error:
        if backend in ("scatter", "spconv"):
            raise ImportError(f"the {backend} backend needs {error.name}; install pv-ops[{backend}]") from error
        raise


def load_backend(package: str, backend: Backend, *tensors: Tensor | None, **options: Any) -> ModuleType:
    """The backend of `package` that `choose` picks, imported on first use."""
    return _module(package, choose(backend, *tensors, **options))


def geometry(function: F) -> F:
    """Mark a function that builds tables. Their sizes depend on the data, so `torch.compile` runs it as it is."""

    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        # Not as a decorator, which would import the compiler, and add seconds to every start.
        return (torch.compiler.disable(function) if is_compiling() else function)(*args, **kwargs)

    return reports("irregular")(cast(F, run))


def register(shapes: F, run: Callable[..., Any]) -> F:
    """Define torch.ops.pv_ops.<name of shapes>. `shapes` gives the signature, and returns empty outputs."""
    name = f"pv_ops::{shapes.__name__}"
    # The lower-level calls, because `torch.library.custom_op` imports the compiler too.
    torch.library.define(name, torch.library.infer_schema(shapes, mutates_args=()), tags=torch.Tag.pt2_compliant_tag)
    torch.library.impl(name, "default", run)
    torch.library.register_fake(name, shapes)
    torch.library.register_autocast(name, "cpu", torch.float32)
    operator = getattr(torch.ops.pv_ops, shapes.__name__).default
    # On a small cloud, torch's dispatcher takes as long as the kernels.
    return cast(F, lambda *args: (operator if _is_observed(args) else run)(*args))


def _is_observed(args: tuple[Any, ...]) -> bool:
    """Whether torch has anything to do with this call: tracing it, casting for it or recording its gradient."""
    if is_compiling() or is_tracing() or is_in_torch_dispatch_mode() or torch.is_autocast_enabled("cpu"):
        return True
    return torch.is_grad_enabled() and any(
        isinstance(item, Tensor) and item.requires_grad
        for arg in args
        for item in (arg if type(arg) is list else [arg])
    )


def kernel(shapes: F) -> F:
    """Register an operator whose last argument names a backend, which has a function of the same name."""
    package = shapes.__module__.rpartition(".")[0]
    return register(shapes, lambda *args: getattr(_module(package, args[-1]), shapes.__name__)(*args[:-1]))


def first_order_only(name: str) -> None:
    """Make a gradient kernel refuse to be differentiated. By default torch would only warn, and give a wrong answer."""

    def refuse(*_: Any) -> None:
        raise RuntimeError("the kernels give first derivatives only; use backend='reference' or float64")

    torch.library.register_autograd(f"pv_ops::{name}", refuse)
