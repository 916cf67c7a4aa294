import pytest
import torch


@pytest.fixture(params=["reference", "numba"])
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def agree():
    """Hold run(backend, *inputs) on Numba to the reference in float64, forward and backward."""

    def check(run, *inputs, tolerance=2e-5):
        results = []
        for backend, dtype in ("numba", torch.float32), ("reference", torch.float64):
            leaves = [tensor.to(dtype).detach().requires_grad_() for tensor in inputs]
            out = run(backend, *leaves)
            # All ones would hide a wrong index.
            up = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(dtype)
            results.append([out, *torch.autograd.grad(out, leaves, up, materialize_grads=True)])
        for got, want in zip(*results, strict=True):
            scale = max(want.abs().max().item(), 1) if want.numel() else 1
            torch.testing.assert_close(got.double(), want, rtol=0, atol=tolerance * scale)

    return check


@pytest.fixture
def agree_on_gpu(gpu):
    """Hold run(backend, *inputs) on the GPU to the reference on the CPU in float64, forward and backward."""

    def check(run, *inputs, dtype=torch.float32, backend="cuda", steps=1):
        inputs = [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in inputs]
        results = []
        for name, device, floats in (backend, gpu, dtype), ("reference", "cpu", torch.float64):
            moved = [
                t.to(device, floats).detach().requires_grad_() if t.is_floating_point() else t.to(device)
                for t in inputs
            ]
            out = run(name, *moved)
            assert out.dtype == floats
            up = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(dtype).to(out)
            leaves = [tensor for tensor in moved if tensor.requires_grad]
            results.append([out, *torch.autograd.grad(out, leaves, up, materialize_grads=True)])
        for got, want in zip(*results, strict=True):
            scale = max(want.abs().max().item(), 1) if want.numel() else 1
            tolerance = max(2e-5, steps * torch.finfo(dtype).eps)  # half precision is rounded once in each step
            torch.testing.assert_close(got.cpu().double(), want, rtol=0, atol=tolerance * scale)

    return check
