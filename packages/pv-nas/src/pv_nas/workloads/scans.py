"""Search on a user's LAS files. All trials see the same blocks in the same order, so their scores compare closely."""

import hashlib
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pv_data import Block
from pv_models import optimize
from pv_models.cli import scans
from pv_models.cli.screen import Report, Screen
from pv_models.descriptions import parse_description
from pv_models.devices import Placement, repeatable
from pv_models.fitting import BLOCKS, Segmenting
from pv_models.labelling import batched, collate
from pv_models.layers import Geometry
from pv_models.metrics import confusion_of, score_classes
from pv_models.networks.base import Network
from pv_models.task import Task
from pv_nas.workloads.base import Description, Watch, Workload
from pv_nas.workloads.scan_spaces import SPACES

STEPS, KEPT_BATCHES, SCORED_BLOCKS = 250, 64, 64
KEPT_POINTS = {"pids": 2_500_000, "pvcnn": 700_000, "spvcnn": 900_000}  # whose tables come to about 1 GB


class ScanWorkload(Workload):
    """`steps` is the length of a trial's training."""

    def __init__(self, prepared: scans.Prepared, options: scans.Options, family: str, steps: int | None) -> None:
        steps = steps or STEPS
        self.prepared, self.options, self.space, self.steps = prepared, options, SPACES[family], steps
        task, blocks = prepared.task, prepared.blocks
        samples = blocks.samples(options.seed)
        batches = [list(islice(samples, BLOCKS)) for _ in range(min(steps, KEPT_BATCHES))]
        # Few objects of a rare class are held out, so those blocks alone would rank networks by luck.
        held = list(blocks.validation())
        held = [held[index] for index in np.random.default_rng(0).permutation(len(held))[:SCORED_BLOCKS]]
        fresh = list(islice(samples, min(steps, SCORED_BLOCKS)))
        scored = [list(batched(part)) for part in (held, fresh) if part]
        self.example = collate(scored[0][0])
        self.identity = task.describe() | {"data": [_checksum(path) for path in prepared.files], "units": options.units}
        classes = task, blocks.labels, blocks.class_points()
        self._proxy = ScanProxy(*classes, batches, scored, steps, options.seed, KEPT_POINTS[family])

    def build(self, description: Description) -> Network:
        return self._proxy.build(description)

    @property
    def proxy(self) -> "ScanProxy":
        return self._proxy

    def train(
        self, description: Path, out: Path, budget: Mapping[str, Any], placement: Placement, screen: Screen
    ) -> Report:
        options = replace(self.options, model=str(description), **budget)
        return scans.train(self.prepared, out, options, placement, screen, time.monotonic())


class KeptGeometry(Geometry):
    """Its tables serve every later network that asks for the same ones."""

    def forget(self) -> None:
        pass


@dataclass
class ScanProxy:
    task: Task
    labels: np.ndarray  # the class of each code
    points: np.ndarray  # of each class
    batches: list[list[Block]]
    scored: list[list[list[Block]]]  # the batches of held-out blocks, if any, and of fresh training samples
    steps: int
    seed: int
    room: int  # for so many more points, tables are kept
    _inputs: dict[Any, tuple[Geometry, Tensor]] = field(default_factory=dict)

    def __call__(self, description: Description, watch: Watch, placement: Placement) -> float | None:
        torch.manual_seed(self.seed)
        trial = _Trial(self, model := self.build(description), watch, placement)
        with repeatable(placement.device):
            trial.run(cycle(self.batches))
        if trial.steps < self.steps:
            return None
        fast = optimize(model, graphs=False).to(placement.device)
        return statistics.mean(self._score(fast, part, placement.device) for part in self.scored)

    def build(self, description: Description) -> Network:
        family, settings = parse_description(description)
        return scans.build(self.task, f"{family}.scan", settings)

    def logits(self, model: Network, blocks: Sequence[Block], device: torch.device) -> Tensor:
        if (key := (device, *map(id, blocks))) not in self._inputs:
            pos, feat, batch = collate(blocks, device)
            if len(pos) > self.room:
                return model.run(Geometry(pos, batch), feat, None)
            self.room -= len(pos)
            self._inputs[key] = KeptGeometry(pos, batch), feat
        return model.run(*self._inputs[key], None)

    @torch.no_grad()
    def _score(self, model: Network, batches: list[list[Block]], device: torch.device) -> float:
        """Mean IoU on the cores of the blocks."""
        names = [label.name for label in self.task.classes]
        logits = torch.cat([self.logits(model, group, device) for group in batches])
        if not logits.isfinite().all():
            raise ValueError("training diverged")
        true = [np.where(block.core, self.labels[block.codes], -1) for group in batches for block in group]
        confusion = confusion_of(np.concatenate(true), logits.cpu().numpy().argmax(1), len(names))
        return score_classes(confusion, names)["miou"]


class _Trial(Segmenting):
    def __init__(self, proxy: ScanProxy, model: Network, watch: Watch, placement: Placement) -> None:
        super().__init__(model, proxy.labels, proxy.points, lambda steps: steps / proxy.steps, placement)
        self.proxy, self.watch = proxy, watch

    def logits(self, blocks: Sequence[Block]) -> Tensor:
        return self.proxy.logits(self.model, blocks, self.placement.device)  # type: ignore[arg-type]

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        super().on_train_batch_end(outputs, batch, index)
        self.trainer.should_stop |= self.watch(self.done, float(outputs["loss"]))


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
