"""The tests that need a cluster share one, in a process of its own, which runs this file and reports in JSON."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from pv_nas import SearchError, minimize, read_journal

pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets the processors of a process")


class Objective:
    def __init__(self, folder):
        self.folder, self.calls = folder, np.zeros(1)

    def __call__(self, choices, offset):
        x, mark = choices["x"], self.folder / f"began {choices['x']}"
        again = mark.exists()
        mark.touch()
        self.calls += 1
        print("noise")
        for _ in range(3000):  # the first two wait for each other
            if met := len(list(self.folder.glob("began*"))) > 1:
                break
            time.sleep(0.01)
        if x == 3 or (x == 2 and not again):
            os.kill(os.getpid(), signal.SIGKILL)
        return {"value": offset / (x != 4), "calls": self.calls[0], "pid": os.getpid(), "met": met}


class Unloadable:
    def __call__(self, choices):
        return 0

    def __reduce__(self):
        return __import__, ("only_on_the_driver",)


def error_of(*arguments, **keywords):
    try:
        minimize(*arguments, **keywords)
    except (TypeError, ValueError) as error:
        return str(error)


def on_a_cluster(folder):
    import ray

    def family():
        return psutil.Process().children(recursive=True)

    def at_the_end(_):
        if len(read_journal(folder / "j").records) < 10:
            return
        started.extend(family())
        for process in psutil.Process(), *started:
            with suppress(psutil.NoSuchProcess):
                report["commands"] += process.cmdline()
                report["hosts"] += [own.laddr.ip for own in process.net_connections()]
        # These searches find Ray running. The outer one still holds its CPUs.
        inner = {"space": {"x": [0]}, "ray": "auto", "resources": {"CPU": 0, "memory": 1}}
        report["unloadable"] = error_of(Unloadable(), **inner)
        report["too much"] = error_of(len, **inner | {"resources": {"unicorn": 1}})
        pid = minimize(lambda _: os.getpid(), **inner).value
        report["inner workers left"] = len(psutil.wait_procs([own for own in family() if own.pid == pid], 20)[1])
        report["left running"] = ray.is_initialized()

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # one CPU, for two workers
    report, started = {"commands": [], "hosts": []}, []
    result = minimize(
        Objective(folder),
        {"x": range(10)},
        start=[{"x": 0}, {"x": 1}],
        ray="auto",
        resources={"CPU": 0.5},
        journal=folder / "j",
        prepare=lambda choices, _: {"offset": 10 * choices["x"]},
        callback=at_the_end,
    )
    report["best"], report["shut down"] = result.best, not ray.is_initialized()
    report["left"] = [own.name() for own in psutil.wait_procs(started, 10)[1] if own.status() != psutil.STATUS_ZOMBIE]
    report["handler restored"] = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    print(json.dumps(report))


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    environment = os.environ | {"HOME": str(folder), "RAY_AUTH_TOKEN": os.urandom(16).hex()}
    done = subprocess.run([sys.executable, __file__, folder], env=environment, capture_output=True, timeout=300)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return json.loads(done.stdout) | {"trials": read_journal(folder / "j").trials.set_index("x").sort_index()}


def test_trials_run_side_by_side_on_workers_that_keep_the_objective(ran):
    trials = ran["trials"].query("state == 'complete'")
    assert trials["value"].to_dict() == {x: 10 * x for x in (0, 1, 2, 5, 6, 7, 8, 9)}
    assert ran["best"] == {"x": 0}
    assert trials["met"].all()
    assert trials["pid"][0] != trials["pid"][1]
    assert trials["calls"].max() > 1


def test_a_killed_workers_trial_is_run_again_and_fails_only_if_it_keeps_dying(ran):
    assert ran["trials"]["state"][2] == "complete"
    assert "its worker died 3 times" in ran["trials"]["cause"][3]
    assert ran["trials"]["cause"][4].startswith("ZeroDivisionError")


def test_the_local_cluster_keeps_to_this_machine_and_ends_whole(ran):
    assert {host.removeprefix("::ffff:") for host in ran["hosts"]} - {"::1"} == {"127.0.0.1"}
    names = {Path(word).name for word in ran["commands"]}
    assert "raylet" in names
    assert "dashboard.py" not in names  # the API server, which probes the clouds' metadata addresses
    assert (ran["shut down"], ran["handler restored"], ran["left"]) == (True, True, [])


def test_a_running_cluster_is_used_and_left_without_workers(ran):
    assert (ran["left running"], ran["inner workers left"]) == (True, 0)
    assert "cannot load the objective: ModuleNotFoundError" in ran["unloadable"]
    assert "no machine of the cluster has" in ran["too much"]


def test_errors_that_need_no_cluster():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        run = partial(error_of, space={"x": [0]}, ray=address)
        assert run(len) == f"cannot reach a Ray cluster at {address}: Connection refused"
        assert "expected HOST:PORT" in run(len, ray="127.0.0.1")
        assert "cannot be pickled" in run(lambda _: closed)
        assert "resources must be" in run(len, resources={"GPU": -1})


def test_a_missing_ray_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    for name in "pv_nas.cluster", "pv_nas.connection":
        monkeypatch.delitem(sys.modules, name, raising=False)
    with pytest.raises(SearchError, match=r'pip install "pv-nas\[ray\]"'):
        minimize(len, {"x": [0]}, ray="auto")


if __name__ == "__main__":
    on_a_cluster(Path(sys.argv[1]))
