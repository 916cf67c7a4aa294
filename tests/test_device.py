"""Choosing a device, with torch.cuda's answers made up, and running out of memory on the CPU."""

import subprocess
import sys
import warnings
from unittest.mock import Mock

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from pv_models import load_model
from pv_models.devices import Placement, placed
from pv_models.networks.base import Network

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def machine(monkeypatch):
    """machine(None, "fault") has a GPU that works and one that does not. It returns the mock of `set_device`."""

    def build(*faults, built=True):
        def trial(*size, device=None, dtype=None):
            if device and (fault := faults[device.index]):
                warnings.warn("a long story", stacklevel=1)
                raise torch.AcceleratorError(f"{fault}\nCUDA kernel errors might be asynchronously reported")
            return torch.zeros(*size, dtype=dtype) + 1

        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(faults))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(faults))
        init = Mock(side_effect=None if faults else RuntimeError("Found no NVIDIA driver. Please check that"))
        monkeypatch.setattr(torch.cuda, "init", init)
        monkeypatch.setattr(torch.cuda, "set_device", current := Mock())
        monkeypatch.setattr(torch, "ones", trial)
        return current

    return build


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "faults", "device", "notices"),
    [
        ("auto", [], "cpu", []),
        ("auto", [None, None], "cuda:0", []),
        ("auto", ["CUDA error: out of memory", None], "cuda:1", []),
        ("auto", [NO_KERNELS] * 2, "cpu", [f"using the CPU, as no GPU can be used: {NO_KERNELS}"]),
        ("cpu", [NO_KERNELS], "cpu", []),
        ("cuda", [None], "cuda:0", []),
        ("cuda:1", [None, None], "cuda:1", []),
    ],
)
def test_choice(machine, name, faults, device, notices):
    current, said = machine(*faults), []
    with placed(name, said.append) as placement:
        assert (placement.describe(), said) == ({"device": device, "notices": notices}, notices)
    assert device == "cpu" or current.call_args.args == (torch.device(device),)


def test_an_old_driver_gives_one_notice(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn("Too old. Update it", stacklevel=1))
    with placed("auto", print) as placement:
        assert placement.notices == ["using the CPU, as no GPU can be used: Too old"]


@pytest.mark.parametrize(
    ("command", "name", "faults", "cause"),
    [
        ("train x -o y", "cuda", None, "built without CUDA"),
        ("predict x y -o z", "cuda", [], "cannot use --device cuda: Found no NVIDIA driver"),
        ("evaluate x y", "cuda:256", [None, None], "there are only cuda:0 to cuda:1"),
        ("profile x", "cuda:1", [None], "there is only cuda:0"),
        ("demo", "cuda:0", [NO_KERNELS], NO_KERNELS),
        ("info x", "gpu", [], "must be auto, cpu, cuda or cuda:N, not 'gpu'"),
        ("demo", "cuda:-1", [], "must be auto"),
    ],
)
def test_a_device_that_cannot_be_used_fails_first(pv3d, machine, tmp_path, monkeypatch, command, name, faults, cause):
    machine(*faults or [], built=faults is not None)
    monkeypatch.chdir(tmp_path)
    assert cause in pv3d(*command.split(), "--device", name, fails=True).err
    assert not list(tmp_path.iterdir())


def test_info_takes_a_device_without_importing_torch(tile):
    args = [sys.executable, "-X", "importtime", "-m", "pv_models", "info", tile, "--device", "cuda:7"]
    lines = subprocess.run(args, capture_output=True, text=True, check=True).stderr.splitlines()
    assert {"laspy", "torch"} & {line.split("|")[-1].strip() for line in lines} == {"laspy"}


def test_tf32_is_off_for_the_command_only():
    with placed("cpu", print):
        assert "tf32" not in (torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision)
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("CUDA_ERROR_OUT_OF_MEMORY"),
        MemoryError(),
    ],
)
def test_each_way_to_run_out_halves_the_batch(error):
    work = Mock(side_effect=[error, error, "done"])
    assert Placement(notify=print).attempt(work, "abcdefg") == "done"
    assert [call.args[0] for call in work.call_args_list] == ["abcdefg", "abc", "a"]


def test_the_cpu_runs_out_too_and_other_errors_pass():
    with pytest.raises(MemoryError, match=r"one block does not fit on cpu$"):
        Placement(pinned=False).attempt(lambda _: torch.empty(2**60, dtype=torch.uint8), "a")
    with pytest.raises(RuntimeError, match="illegal memory access"):
        Placement().attempt(Mock(side_effect=RuntimeError("CUDA error: an illegal memory access")), "ab")


@pytest.fixture
def train(pv3d, tile, tmp_path):
    def run(stepped=lambda: None):
        with register_optimizer_step_post_hook(lambda *_: stepped()):
            return pv3d(
                "train", tile, "-o", tmp_path, "--steps", 2, "--width", 0.25, "--device", "cpu", "--json"
            ).report

    return run


def test_training_keeps_a_users_deterministic_algorithms(train):
    modes = []
    torch.use_deterministic_algorithms(True)
    try:
        train(lambda: modes.append(torch.get_deterministic_debug_mode()))
        assert [*modes, torch.get_deterministic_debug_mode()] == [2, 2, 2]
    finally:
        torch.use_deterministic_algorithms(False)


def test_training_on_the_cpu_leaves_a_broken_gpu_alone(train, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda.random, "_lazy_init", Mock(side_effect=RuntimeError("broken")))
    assert train()["steps"] == 2


def test_training_with_nowhere_to_go_keeps_its_model(train, monkeypatch, tmp_path):
    forward = Network.forward

    def exhausted(model, *args):
        logits = forward(model, *args)
        if model.training:
            raise MemoryError
        return logits

    report = train(lambda: monkeypatch.setattr(Network, "forward", exhausted))
    assert (report["steps"], load_model(tmp_path).stem.norm.num_batches_tracked) == (1, 1)
    assert "training ends after step 1" in report["notices"][-1]


def test_a_first_update_that_runs_out_starts_afresh(train, monkeypatch):
    zeros_like, errors = torch.zeros_like, [MemoryError()]

    def moment(tensor, **kwargs):
        if isinstance(tensor, torch.nn.Parameter) and errors:
            raise errors.pop()
        return zeros_like(tensor, **kwargs)

    monkeypatch.setattr(torch, "zeros_like", moment)
    report = train()
    assert (report["steps"], len(report["notices"])) == (2, 1)
