"""Search a workload's networks for accuracy at a low cost, within limits."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch

from pv_models.devices import Placement, placed
from pv_nas import costs
from pv_nas.errors import SearchError
from pv_nas.pids import shortlist, widen
from pv_nas.pids.searching import BETA
from pv_nas.result import Result
from pv_nas.running import minimize
from pv_nas.stopping import Watch
from pv_nas.trial import Choices, Trial
from pv_nas.workloads.base import Description, Proxy, Workload
from pv_nas.workloads.benchmarks import BenchmarkWorkload

WORKER_BYTES = 2 * 2**30  # of a cluster's memory, for the prepared data and a training
LEAST_RECORDS = 20  # with fewer, a predictor would only guess
TIMED = 20  # of the predictor's best networks


@dataclass(frozen=True)
class Goal:
    """A trial's value is `weight` × log2(its cost) less its score in per cent. Costs are those after widening."""

    cost: Literal["latency_ms", "multiply_adds", "parameters"] = "latency_ms"
    weight: float = 1.0
    max_latency_ms: float | None = None
    max_parameters: int | None = None
    widening: float = 1.0

    def __str__(self) -> str:
        limits = {"ms": self.max_latency_ms, "parameters": self.max_parameters}
        within = " and ".join(f"{limit:,} {unit}" for unit, limit in limits.items() if limit)
        cost = self.cost.removesuffix("_ms").replace("_", "-")
        return "the best score" + f" at a low cost in {cost}" * bool(self.weight) + f", within {within}" * bool(within)

    @property
    def timed(self) -> bool:
        """Whether a measured time has a say, so that no two searches are the same."""
        return self.max_latency_ms is not None or (self.cost == "latency_ms" and self.weight > 0)


class NetworkSearch:
    """Costs are measured here, on `placement` and so many `threads`. Trials may be trained elsewhere."""

    def __init__(self, workload: Workload, goal: Goal, placement: Placement, threads: int | None = None) -> None:
        self.workload, self.goal, self.placement = workload, goal, placement
        self.threads = threads or torch.get_num_threads()
        self._inputs = [tensor.to(placement.device) for tensor in workload.example]
        self._latencies: dict[frozenset[Any], float] = {}

    def check_limits(self) -> None:
        """Raise SearchError if even the smallest network breaks one."""
        goal, smallest = self.goal, self.workload.space.smallest
        if (count := self.parameters(smallest)) > (goal.max_parameters or math.inf):
            raise SearchError(f"no network has at most {goal.max_parameters:,} parameters: the smallest has {count:,}")
        if (latency := self.latency_ms(smallest)) > (goal.max_latency_ms or math.inf):
            cause = f"the smallest takes {latency:.3g} ms for {self.conditions}"
            raise SearchError(f"no network takes at most {goal.max_latency_ms:g} ms: {cause}")

    @property
    def predicts(self) -> bool:
        """Whether it takes the papers' route: random trials, trained to their end, and a search on their predictor."""
        return self.workload.published and self.goal.cost == "multiply_adds"

    @property
    def conditions(self) -> str:
        """Under which latency is measured."""
        pos, _, batch = self._inputs
        threads = f", {self.threads} thread{'s' * (self.threads > 1)}" * pos.is_cpu
        return f"a batch of {len(pos):,} points in {int(batch[-1]) + 1} clouds on {self.placement}{threads}"

    def describe(self, choices: Choices) -> Description:
        """The network that is trained in the end."""
        description = self.workload.space.describe(choices)
        return description if self.goal.widening == 1 else widen(description, self.goal.widening)

    def parameters(self, choices: Choices) -> int:
        with torch.device("meta"):
            return costs.parameters(self.workload.build(self.describe(choices)))

    def latency_ms(self, choices: Choices) -> float:
        """Measured once, so that the figure that met the limit is the one reported."""
        if (key := frozenset(choices.items())) not in self._latencies:
            with _threads(self.threads):
                self._latencies[key] = costs.latency_ms(self._deployed(choices), self._inputs)
        return self._latencies[key]

    def measure(self, choices: Choices) -> dict[str, float]:
        found = {"latency_ms": self.latency_ms(choices), "parameters": self.parameters(choices)}
        return found | {"multiply_adds": costs.multiply_adds(self._deployed(choices), self._inputs)}

    def feasible(self, choices: Choices) -> bool:
        latency, count = self.goal.max_latency_ms, self.goal.max_parameters
        return not (count and self.parameters(choices) > count) and not (latency and self.latency_ms(choices) > latency)

    def run(self, strategy: str = "shsade", **options: Any) -> Result:
        """`options` go to `minimize`. The trials' measures are score, the three costs and the losses at the checks."""
        goal, space = self.goal, self.workload.space

        def prepare(choices: Choices, trials: Sequence[Trial]) -> dict[str, Any]:
            measures = self.measure(choices)
            penalty = goal.weight * math.log2(measures[goal.cost])
            watch = Watch.after(() if self.predicts else trials, penalty)
            return {"measures": measures, "penalty": penalty, "watch": watch}

        limited = goal.max_latency_ms or goal.max_parameters
        # Under a limit, refused networks are brought back towards those tried, of which this one is sure to fit.
        start = [*space.known, *[space.smallest] * bool(limited)]
        device = str(self.placement.device)
        if options.get("ray"):
            device = self.placement.device.type
            options["resources"] = {"memory": WORKER_BYTES, "GPU": int(device == "cuda")}
        trial = _Objective(self.workload.proxy, space.describe, device)
        feasible = self.feasible if limited else None
        options |= {"strategy": "random" if self.predicts else strategy, "feasible": feasible, "start": start}
        return minimize(trial, space.values, prepare=prepare, **options)

    def choose(self, result: Result, strategy: str = "shsade", seed: int = 0) -> Choices:
        """The winner: the best trial, or the predictor's best network that is within the limits."""
        complete = [trial for trial in result.records if trial.state == "complete"]
        for trial in complete:  # of an earlier sitting
            self._latencies[frozenset(trial.choices.items())] = trial.measures["latency_ms"]
        if not self.predicts or len(complete) < LEAST_RECORDS:
            return result.best
        assert isinstance(self.workload, BenchmarkWorkload)
        goal, space, cost = self.goal, self.workload.space, self.workload.cost
        # Timing every network would take longer than the trials did. So only the best few are timed.
        most = max(cost.multiply_adds(space.describe(trial.choices)) for trial in complete)

        def likely(choices: Choices) -> bool:
            small = cost.parameters(self.describe(choices)) <= (goal.max_parameters or math.inf)
            return small and not (goal.max_latency_ms and cost.multiply_adds(space.describe(choices)) > most)

        records = [(trial.choices, trial.measures["score"]) for trial in complete]
        options = {"beta": BETA * goal.weight, "strategy": strategy, "seed": seed, "start": [result.best]}
        best = shortlist(space, records, cost.multiply_adds, feasible=likely, count=TIMED, **options)  # type: ignore[arg-type]
        return next(filter(self.feasible, best), result.best)

    def _deployed(self, choices: Choices) -> torch.nn.Module:
        return costs.as_deployed(self.workload.build(self.describe(choices)), self._inputs)


@dataclass(frozen=True)
class _Objective:
    proxy: Proxy
    describe: Callable[[Choices], Description]
    device: str

    def __call__(self, choices: Choices, measures: dict[str, float], penalty: float, watch: Watch) -> dict[str, Any]:
        with placed(self.device, warnings.warn) as placement:
            score = self.proxy(self.describe(choices), watch, placement)
        outcome: dict[str, Any] = {"score": score, **measures, **watch.losses}
        if score is None:
            assert watch.estimate is not None
            return outcome | {"value": penalty - watch.estimate, "stopped": True}
        return outcome | {"value": penalty - score}


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
