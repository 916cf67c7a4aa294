"""The command line of the parity tests, and the pytest plugin that reports each one's outcome as it comes."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from . import child, device

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 120  # seconds for a test, with its compilations


def start(workers):
    """A rehearsal only collects them. Plugins are named, as those that happen to be installed only slow the start."""
    files = sorted(ROOT.glob("packages/*/tests/test_gpu*.py")) or [ROOT / "packages/test_gpu*.py"]
    if all(map(find_spec, ("laspy", "lazrs", "lightning", "msgspec", "pyproj", "typer"))):
        files += ROOT.glob("tests/test_gpu_commands.py")
    options = ["-q", "-m", "gpu", "--tb=short", "-p", "no:cacheprovider", "-p", __name__]
    if device.REHEARSAL:
        options += ["--collect-only"]
    elif find_spec("xdist"):
        options += ["-p", "xdist.plugin", f"-n{workers}", "--dist=worksteal"]
        if find_spec("pytest_timeout"):  # it ends the worker, which xdist replaces
            options += ["-p", "pytest_timeout", f"--timeout={PATIENCE}", "--timeout-method=thread"]
    return child.Child("pytest", *options, *files, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", OMP_NUM_THREADS="2")


def _in_worker():
    return "PYTEST_XDIST_WORKER" in os.environ


def pytest_collection_finish(session):
    if os.environ.get("PYTEST_XDIST_WORKER", "gw0") == "gw0":
        child.report(collected=[item.nodeid for item in session.items])


def pytest_collectreport(report):
    if not report.passed:
        pytest_runtest_logreport(report)


def pytest_runtest_logreport(report):
    if not _in_worker() and (report.when == "call" or not report.passed):
        outcome = "skipped" if hasattr(report, "wasxfail") else report.outcome
        seconds, error = getattr(report, "duration", 0), None if report.passed else report.longreprtext[-3000:]
        child.report(test=report.nodeid, outcome=outcome, seconds=seconds, error=error)


@pytest.hookimpl(trylast=True)
def pytest_runtest_logfinish():
    if _in_worker() and not device.usable():
        os._exit(1)  # or every later test of this worker would fail too
