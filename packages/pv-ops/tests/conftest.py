from functools import partial

import pytest
import torch


@pytest.fixture(params=["reference", "numba"])
def backend(request):
    return request.param


def _agree(run, *inputs, backend, device, dtype=torch.float32, steps=1):
    """Hold run(backend, *inputs) to the reference on the CPU in float64, forward and backward."""
    inputs = [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in inputs]
    results = []
    for name, where, floats in (backend, device, dtype), ("reference", "cpu", torch.float64):
        moved = [
            t.to(where, floats).detach().requires_grad_() if t.is_floating_point() else t.to(where) for t in inputs
        ]
        out = run(name, *moved)
        assert out.dtype == floats
        # All ones would hide a wrong index.
        up = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(dtype).to(out)
        leaves = [tensor for tensor in moved if tensor.requires_grad]
        results.append([out, *torch.autograd.grad(out, leaves, up, materialize_grads=True)])
    for got, want in zip(*results, strict=True):
        scale = max(want.abs().max().item(), 1) if want.numel() else 1
        tolerance = max(2e-5, steps * torch.finfo(dtype).eps)  # half precision is rounded once in each step
        torch.testing.assert_close(got.cpu().double(), want, rtol=0, atol=tolerance * scale)


@pytest.fixture(scope="session")
def agree():
    return partial(_agree, backend="numba", device="cpu")


@pytest.fixture
def agree_on_gpu(gpu):
    return partial(_agree, backend="cuda", device=gpu)
