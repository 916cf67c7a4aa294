import os
import sys
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_WAIT_POLICY"] = "passive"  # a spinning thread would take the other worker's core

import numpy as np
import pytest
import torch
from hypothesis import settings

import emulator

# They import optional packages.
collect_ignore_glob = ["*/_scatter.py", "*/_spconv.py", "*/_cuda.py", "*/_triton.py", "*/_gpu/[dkn]*.py"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans, laid out as docs/contributing.md describes."""
    if not os.environ.get("PV3D_DATA"):
        pytest.skip("PV3D_DATA is not set")
    return Path(os.environ["PV3D_DATA"])


@pytest.fixture(scope="session")
def write_las(tmp_path_factory):
    """write_las(xyz, point_format=6, **fields) gives the path of a new file, at centimetre precision."""
    import laspy  # here, as the GPU tests run without it

    def write(xyz, point_format=6, **fields):
        las = laspy.create(point_format=point_format)
        las.header.scales, las.header.offsets = np.full(3, 0.01), np.round(xyz[:1].sum(0), -3)
        las.xyz = xyz
        for name, values in fields.items():
            las[name] = values
        las.write(path := tmp_path_factory.mktemp("las") / "cloud.las")
        return path

    return write


@pytest.fixture
def gpu():
    """The GPU or, if there is none, the CPU standing in for one. Memory starts as NaN or the largest integer."""
    real = torch.cuda.is_available()
    if not real and sys.platform != "linux":
        pytest.skip("there is no GPU, and its emulator needs Linux")
    with nullcontext() if real else emulator.emulated(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        torch.use_deterministic_algorithms(True)
        try:
            yield torch.device("cuda" if real else "cpu")
        finally:
            torch.use_deterministic_algorithms(False)


@pytest.fixture
def autocast(gpu):
    """autocast(dtype) is CUDA's. Without a GPU it acts on our products only."""

    @contextmanager
    def flags(dtype):
        torch.set_autocast_dtype("cuda", dtype)
        torch.set_autocast_enabled("cuda", True)
        try:
            yield
        finally:
            torch.set_autocast_enabled("cuda", False)

    return partial(torch.autocast, "cuda") if gpu.type == "cuda" else flags


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
