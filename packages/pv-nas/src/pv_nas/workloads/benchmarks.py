"""Search among PIDS networks on ModelNet and SemanticKITTI, and on users' class folders and frames."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from pv_data import new_file
from pv_data.datasets.cache import no_bar
from pv_models.checkpoint import RUN_MODEL, load_model
from pv_models.cli import reproduce
from pv_models.cli.screen import Report, Screen
from pv_models.datasets.base import Benchmark, Options
from pv_models.datasets.clouds import Batch
from pv_models.datasets.frames import Frames
from pv_models.datasets.shapes import Shapes
from pv_models.datasets.training import Batches
from pv_models.devices import Placement
from pv_models.networks.base import Network
from pv_models.recipes import Recipe
from pv_models.recipes.composing import compose
from pv_nas.pids import CLASSIFICATION, SEGMENTATION, Cost
from pv_nas.pids.proxy import Proxy, build, proxy_recipe
from pv_nas.workloads.base import Description, Workload

FINAL = "final"  # the folder of the final training, inside the run's
MEASURED_BATCHES = 8  # for the mean sizes of the levels
SHSADE_FINAL = {"optimizer": "adam", "learning_rate": 1e-3, "weight_decay": 1e-4}  # the rest is as in PIDS's recipe


class BenchmarkWorkload(Workload):
    """Args:
        kind, root: as `pv_models.datasets.recognise` finds them.
        choices: the data's options, as fields of `pv_models.datasets.base.Options`.
        steps: of a proxy training. None is PIDS's length on a benchmark, and 200 on a user's data.
        screen: shows the progress of preparing.

    Attributes:
        published: whether it is one of the papers' two benchmarks.
        cost: the multiply-adds and parameters of a description on this data.
    """

    def __init__(
        self,
        kind: type[Benchmark],
        root: Path,
        choices: Mapping[str, Any] | None = None,
        *,
        seed: int = 0,
        steps: int | None = None,
        screen: Screen | None = None,
    ) -> None:
        if not issubclass(kind, Shapes | Frames):
            searched = "LAS files, ModelNet, SemanticKITTI, class folders and frames"
            raise ValueError(f"{root}: is {kind.title}, but there are search spaces only for {searched}")
        if steps is not None and steps < 1:
            raise ValueError(f"a proxy training needs at least 1 step, not {steps}")
        self.kind, self.root, self.choices, self.seed = kind, Path(root).absolute(), dict(choices or {}), seed
        self.published, self.space = not kind.own, CLASSIFICATION if kind.labels == "clouds" else SEGMENTATION

        recipe, bar = self._final("pids", {"width": 1.0}), screen.bar if screen else no_bar
        self.benchmark = benchmark = kind(self.root, Options(**self.choices, recipe=recipe))
        samples = benchmark.prepare_training(bar)
        self.recipe = benchmark.adapt(recipe)
        self._proxy = Proxy.within(benchmark, short := proxy_recipe(self.recipe, steps))
        self.steps = short.steps or 0
        if benchmark.scorable:
            benchmark.prepare_test(bar)  # so that a fault in it is not found only after the search

        batches = Batches(benchmark, samples, self.recipe)
        measured = [Batch.of(batches[step]) for step in range(MEASURED_BATCHES)]
        self.example = measured[0].pos, measured[0].feat, measured[0].batch
        config = self.build(self.space.describe(self.space.smallest)).config
        self.cost = Cost.measure(config, ((batch.pos, batch.batch) for batch in measured))
        identity = {"dataset": kind.name, "data": benchmark.digest, "classes": [benchmark.names, benchmark.codes]}
        self.identity = json.loads(json.dumps(identity | {"seed": seed, "proxy_steps": short.steps}))

    def build(self, description: Description) -> Network:
        return build(description, self.recipe, self.benchmark)

    @property
    def proxy(self) -> Proxy:
        return self._proxy

    def train(
        self, description: Path, out: Path, budget: Mapping[str, float], placement: Placement, screen: Screen
    ) -> Report:
        """Train in `out`/final, as `pv3d train` does. Called again, it goes on, or finds that it had finished."""
        recipe, folder = self._final(str(description), budget), out / FINAL
        if self._finished(folder, recipe):
            report = json.loads((folder / reproduce.REPORT).read_bytes())
        else:
            data = self.kind, self.root, self.choices
            report = reproduce.run(*data, recipe, folder, True, placement, screen, time.monotonic())
        with new_file(out / RUN_MODEL, replace=True) as file:
            file.write((folder / RUN_MODEL).read_bytes())
        return report | {"model": str(out / RUN_MODEL)}

    def _final(self, model: str, changes: Mapping[str, float]) -> Recipe:
        paper = SHSADE_FINAL if self.published else {}
        return compose(self.kind, None, {"model": model, "seed": self.seed, **paper, **changes})

    def _finished(self, folder: Path, recipe: Recipe) -> bool:
        if not ((folder / reproduce.REPORT).is_file() and (origin := load_model(folder).origin)):
            return False
        return msgspec.json.encode(origin.recipe) == msgspec.json.encode(self.benchmark.adapt(recipe))
