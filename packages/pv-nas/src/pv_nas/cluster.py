"""Trials on a Ray cluster: a process for each place, which keeps the objective until the search ends."""

import math
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from pv_nas.connection import connect, ray
from pv_nas.errors import SearchError
from pv_nas.trial import Choices, Finished, Trial, evaluate, read_outcome

ATTEMPTS = 3
OPTIONS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}  # Ray refuses these among other resources


@dataclass
class Job:
    choices: Choices
    keywords: Mapping[str, Any]
    deaths: int = 0


class Worker:
    def load(self, objective: bytes) -> None:
        self.objective = pickle.loads(objective)

    def run(self, choices: Choices, keywords: Mapping[str, Any]) -> Trial:
        """The outcome is read here, since an exception or a tensor may not survive the way back."""
        return replace(read_outcome(*evaluate(self.objective, choices, keywords)), choices={})


class Cluster:
    """Runs a trial on each worker. Only a worker that is ready gets one, so none waits on a busy cluster's queue."""

    def __init__(self, objective: bytes, needs: Mapping[str, float]) -> None:
        options = {OPTIONS[name]: amount for name, amount in needs.items() if name in OPTIONS}
        custom = {name: amount for name, amount in needs.items() if name not in OPTIONS}
        self.kind = ray.remote(**options, resources=custom)(Worker)
        self.objective = ray.put(objective)
        self.idle: list[Any] = []
        self.calls: dict[Any, tuple[Any, Job | None]] = {}  # the worker and its job, or None while it loads
        self.again: deque[Job] = deque()
        self.failed_starts = 0

    def has_room(self) -> bool:
        return bool(self.idle)

    def is_busy(self) -> bool:
        return bool(self.again) or any(job for _, job in self.calls.values())

    def send(self, choices: Choices, keywords: Mapping[str, Any]) -> None:
        self._run(Job(choices, keywords))

    def receive(self) -> Finished | None:
        """A trial that has ended, or None after a second or when something else has happened."""
        ready, _ = ray.wait(list(self.calls), timeout=1)
        finished = self._collect(ready[0]) if ready else None
        while self.again and self.idle:
            self._run(self.again.popleft())
        return finished

    def hire(self) -> None:
        worker = self.kind.remote()
        self.calls[worker.load.remote(self.objective)] = worker, None

    def close(self) -> None:
        for worker in [*self.idle, *(worker for worker, _ in self.calls.values())]:
            ray.kill(worker)

    def _run(self, job: Job) -> None:
        call = self.idle[-1].run.remote(job.choices, job.keywords)
        self.calls[call] = self.idle.pop(), job

    def _collect(self, call: Any) -> Finished | None:
        worker, job = self.calls[call]
        try:
            trial = ray.get(call)
        except ray.exceptions.RayTaskError as error:
            if job:
                raise error.cause from None
            raise SearchError(f"a worker cannot load the objective: {error.cause!r}") from error
        except ray.exceptions.RayError as error:
            del self.calls[call]
            ray.kill(worker)
            return self._mourn(job, error)
        del self.calls[call]
        self.idle.append(worker)
        self.failed_starts = 0
        return (job.choices, trial, trial.seconds) if job else None

    def _mourn(self, job: Job | None, error: Exception) -> Finished | None:
        if job is None:
            self.failed_starts += 1
            if self.failed_starts >= ATTEMPTS * (len(self.calls) + len(self.idle) + 1):
                raise SearchError(" ".join(f"the workers keep dying as they start: {error}".split())) from error
        self.hire()
        if job:
            job.deaths += 1
            if job.deaths == ATTEMPTS:
                return job.choices, ChildProcessError(f"its worker died {ATTEMPTS} times ({type(error).__name__})"), 0.0
            self.again.append(job)
        return None


@contextmanager
def open_cluster(
    address: str, objective: Callable[..., Any], resources: Mapping[str, float], most: int
) -> Iterator[Cluster]:
    """As many workers as the cluster has `resources` for, up to `most`. They end with the block."""
    needs = {"CPU": 1, **resources}
    if not (all(isinstance(own, Real) and 0 <= own < math.inf for own in needs.values()) and any(needs.values())):
        raise ValueError(f"resources must be amounts, such as {{'GPU': 1}}, not {resources}")
    try:
        # As bytes: arrays that Ray itself ships arrive read-only.
        shipped = ray.cloudpickle.dumps(objective)
    except Exception as error:
        raise SearchError(f"the objective cannot be pickled for the cluster: {error}") from error
    with connect(address):
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        places = sum(min(int(node.get(name, 0) / own) for name, own in needs.items() if own) for node in nodes)
        if not places:
            raise SearchError(f"no machine of the cluster has what a trial needs: {needs}")
        cluster = Cluster(shipped, needs)
        del shipped
        try:
            for _ in range(min(places, most)):
                cluster.hire()
            yield cluster
        finally:
            cluster.close()
