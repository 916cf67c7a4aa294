"""A process that reports as it goes, so that a crash or a hang loses nothing that came before."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep


def report(**record):
    """Called in the child."""
    with Path(os.environ["PV3D_RECORDS"]).open("a") as file:
        file.write(json.dumps(record) + "\n")


class Stopped(Exception):
    """The child did not end well. The message says how, and gives the end of its output."""


class Child:
    """`python -m ARGS`, in an empty folder of its own. Leaving the block ends it, and all that it started."""

    def __init__(self, *args, **environment):
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._records, self._output = Path(self._folder.name, "records"), Path(self._folder.name, "output")
        self._records.touch()
        with self._output.open("w") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-X", "faulthandler", "-m", *map(str, args)],
                cwd=self._folder.name,
                env={**os.environ, "PV3D_RECORDS": str(self._records), **environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # the driver can hold on to a process that is stuck in a kernel
            self._process.wait(5)
        self._folder.cleanup()

    def output(self):
        return self._output.read_text(errors="replace")[-4000:]

    def records(self, end, patience=float("inf")):
        """What it reports, until it exits. It has until `end`, and `patience` seconds for each record."""
        latest, text = monotonic(), ""
        with self._records.open() as file:
            while True:
                code = self._process.poll()
                *lines, text = (text + file.read()).split("\n")
                if lines:
                    latest = monotonic()
                yield from map(json.loads, lines)
                if code == 0:
                    return
                if code is not None:
                    raise Stopped(f"{self.output()}\nexited with {code}")
                if monotonic() > end:
                    raise TimeoutError
                if monotonic() > latest + patience:
                    raise Stopped(f"{self.output()}\nreported nothing for {patience:g} s")
                sleep(0.05)
