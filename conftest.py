import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

collect_ignore_glob = ["*/_scatter.py", "*/_spconv.py"]  # they import optional packages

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


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
