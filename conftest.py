import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans, laid out as docs/contributing.md describes."""
    if not os.environ.get("PV3D_DATA"):
        pytest.skip("PV3D_DATA is not set")
    return Path(os.environ["PV3D_DATA"])
