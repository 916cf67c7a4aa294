import pytest
import torch

from benchmarks.harness import check_close
from pv_models import create_model, optimize

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("family", ["minkunet", "spvcnn"])
def test_a_gpu_gives_what_the_cpu_does(family, request):
    model = create_model(f"{family}.semantickitti", voxel=1, stem=(4,), down=((4, 1),) * 2, up=((4, 1),) * 2)
    fast, args = optimize(model), (torch.randn(30, 3), torch.rand(30, 1), torch.arange(30) // 20)
    want, gpu = fast(*args), request.getfixturevalue("gpu")  # in this order, as the emulator takes over the CPU
    check_close(family, fast.to(gpu)(*(arg.to(gpu) for arg in args)).cpu(), want)
