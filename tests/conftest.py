import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from pv_data import generate_tile
from pv_models.cli import main


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with patch.dict("os.environ", PV3D_CACHE=str(tmp_path_factory.mktemp("cache"))):
        yield


@pytest.fixture(scope="session")
def pv3d():
    """Run the command in this process. An exception that would be a traceback fails the test."""

    def run(*args, fails=False):
        out, err = io.StringIO(), io.StringIO()
        argv = patch.object(sys, "argv", ["pv3d", *map(str, args)])
        with argv, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
            main()
        code = stop.value.code
        errors = err.getvalue() + (code if isinstance(code, str) else "")
        assert bool(code) == fails, errors
        if fails and "--json" not in args:
            assert len(errors.splitlines()) == 1, errors
        report = json.loads(out.getvalue()) if "--json" in args else None
        return SimpleNamespace(out=out.getvalue(), err=errors, report=report)

    return run


@pytest.fixture(scope="session")
def tile(tmp_path_factory):
    path = tmp_path_factory.mktemp("tile") / "tile.laz"
    generate_tile(path, seed=9, size=50)
    return path


@pytest.fixture(scope="session")
def run(tmp_path_factory, pv3d):
    """A briefly trained model."""
    folder = tmp_path_factory.mktemp("trained")
    generate_tile(folder / "survey.laz", seed=1, density=5)
    classes = "--class", "ground=2", "--class", "[red]trees=5,3,4", "--class", "building=6"
    pv3d("train", folder, "-o", folder / "run", "--steps", 60, "--width", 0.5, "--block", 20, *classes)
    return folder / "run"
