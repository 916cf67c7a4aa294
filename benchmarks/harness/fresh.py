"""Call a function in a new Python process."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from .group import THREADS

_CHILD = """
import pathlib, pickle, sys
path = pathlib.Path(sys.argv[1])
function, args = pickle.loads(path.read_bytes())
path.write_bytes(pickle.dumps(function(*args)))
"""


def fresh(function, *args, **environment):
    """function(*args), in a process that has done nothing else, with these environment variables added."""
    paths = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    environment = {**os.environ, "PYTHONPATH": paths, "OMP_NUM_THREADS": str(THREADS), **environment}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "call")
        path.write_bytes(pickle.dumps((function, args)))
        subprocess.run([sys.executable, "-c", _CHILD, path], env=environment, check=True)
        return pickle.loads(path.read_bytes())
