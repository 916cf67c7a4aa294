"""The training loop, on Lightning."""

import logging
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor, nn

from pv_data import Block, TrainingSet
from pv_models.devices import CPU, Placement
from pv_models.labelling import collate

BLOCKS = 4  # per step
LEARNING_RATE, WEIGHT_DECAY, WARM_UP = 6e-3, 0.05, 0.05


class Loop(LightningModule):
    """Trains until progress(steps so far) reaches 1. A subclass supplies the optimizer, its `rate` and the loss.

    It follows `placement` by itself, as the device may change between steps, and Lightning's cannot.
    """

    def __init__(self, progress: Callable[[int], float], placement: Placement) -> None:
        super().__init__()
        self.progress, self.placement = progress, placement
        self.steps, self.done = 0, 0.0

    def rate(self) -> float:
        """The learning rate, now that the share `done` of the training is over."""
        raise NotImplementedError

    def run(self, batches: Iterator[Any]) -> None:
        """Train, and end on the CPU."""
        for name in "lightning.pytorch", "lightning.fabric":
            logging.getLogger(name).setLevel(logging.ERROR)
        with warnings.catch_warnings(), _without_gpus() if self.placement.device == CPU else nullcontext():
            warnings.filterwarnings("ignore", module="lightning")
            trainer = Trainer(
                accelerator="cpu",
                max_epochs=1,
                barebones=True,
                plugins=[LightningEnvironment()],  # one process, also inside a cluster job
            )
            try:
                trainer.fit(self.train(), batches)
            except SystemExit as stop:  # Lightning's answer to Ctrl-C
                raise stop.__context__ if isinstance(stop.__context__, KeyboardInterrupt) else stop from None

    def follow(self) -> None:
        """Bring the weights and the optimizer's state to the device."""
        if self.placement.move(self):
            optimizer = self.trainer.optimizers[0]  # Lightning's wrapper would load a state into itself
            optimizer.load_state_dict(optimizer.state_dict())

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        return batch

    def on_train_batch_start(self, batch: Any, index: int) -> None:
        self.clouds = batch
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.rate()

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        self.steps += 1
        self.done = self.progress(self.steps)
        self.trainer.should_stop = self.done >= 1


class Segmenting(Loop):
    """Training on blocks of users' scans. `labels` gives each code's class, and `points` counts those of each class."""

    weights: Tensor

    def __init__(
        self,
        model: nn.Module,
        labels: np.ndarray,
        points: np.ndarray,
        progress: Callable[[int], float],
        placement: Placement,
    ) -> None:
        super().__init__(progress, placement)
        self.model, self.labels = model, labels
        # Blocks are centred on each class equally often, but small objects still fill little of them.
        self.register_buffer("weights", torch.from_numpy(points.clip(1) ** -0.25).float())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.model.parameters(), weight_decay=WEIGHT_DECAY, fused=True)

    def rate(self) -> float:
        return LEARNING_RATE * (min((self.done + 1e-3) / WARM_UP, 1) * (1 + math.cos(math.pi * self.done)) / 2)

    def training_step(self, _: list[Block]) -> Tensor:
        device = self.placement.device
        labels = torch.from_numpy(self.labels[np.concatenate([block.codes for block in self.clouds])]).to(device)
        return F.cross_entropy(self.logits(self.clouds), labels, self.weights, ignore_index=-1)

    def logits(self, blocks: Sequence[Block]) -> Tensor:
        return self.model(*collate(blocks, self.placement.device))

    def optimizer_step(self, epoch: int, index: int, optimizer: Any, closure: Any = None) -> None:
        """Take the step, which runs `training_step` and backward, on as many of the blocks as fit."""
        adam = self.trainer.optimizers[0]

        def step(blocks: Sequence[Block]) -> None:
            self.clouds = blocks
            self.follow()
            statistics = [buffer.clone() for buffer in self.model.buffers()]
            try:
                optimizer.step(closure)
            except (MemoryError, RuntimeError):
                for buffer, before in zip(self.model.buffers(), statistics, strict=True):
                    buffer.copy_(before)
                adam.zero_grad()
                if not self.global_step:  # only the first update allocates, and it does so before it changes a weight
                    adam.state.clear()
                raise

        self.placement.attempt(step, self.clouds)
        self.placement.pinned = False  # now there is work to lose


def fit(
    model: nn.Module, data: TrainingSet, seed: int, progress: Callable[[int], float], placement: Placement | None = None
) -> int:
    """Train until progress(steps so far) reaches 1, and return the steps. The learning rate follows it.

    The model trains where `placement` says, and ends on the CPU. A step that runs out of memory is undone, and taken
    again after a retreat. If no retreat is left, training ends early.
    """
    placement = placement or Placement(CPU)

    def batches() -> Iterator[list[Block]]:
        samples = data.samples(seed)
        while True:
            yield list(islice(samples, min(BLOCKS, placement.limit)))

    loop = Segmenting(model, data.labels, data.class_points(), progress, placement)
    try:
        loop.run(batches())
    except MemoryError:
        if not loop.steps:
            raise
        placement.notice(f"out of memory; training ends after step {loop.steps}, and its model is kept")
    placement.limit = sys.maxsize  # labelling needs far less
    return loop.steps


def _without_gpus() -> AbstractContextManager[Any]:
    """Lightning and torch's optimizers touch any GPU that they see, and fail on one that is broken or full."""
    return patch.object(torch.cuda, "is_available", lambda: False)
