"""Run the `pv3d` command on the CPU, in a process of its own."""

import json
import os
import subprocess
import sys

THREE_CLASSES = "--class=ground=2", "--class=vegetation=5,3,4", "--class=building=6"


def pv3d(*args, threads=1, **environment):
    """Its report."""
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), **environment}
    command = [sys.executable, "-m", "pv_models", *map(str, args), "--device", "cpu", "--json"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)
