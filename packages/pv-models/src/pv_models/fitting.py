"""The training loop, on Lightning."""

import logging
import math
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor, nn

from pv_data import TrainingSet
from pv_models.labelling import collate

BLOCKS = 4  # per step
LEARNING_RATE, WEIGHT_DECAY, WARM_UP = 6e-3, 0.05, 0.05


class _Segmenter(LightningModule):
    def __init__(self, model: nn.Module, weights: Tensor, progress: Callable[[int], float]) -> None:
        super().__init__()
        self.model, self.weights, self.progress = model, weights, progress
        self.done = 0.0

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.model.parameters(), weight_decay=WEIGHT_DECAY, fused=True)

    def on_train_batch_start(self, batch: Any, index: int) -> None:
        rate = min((self.done + 1e-3) / WARM_UP, 1) * (1 + math.cos(math.pi * self.done)) / 2
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = LEARNING_RATE * rate

    def training_step(self, batch: tuple[Tensor, ...]) -> Tensor:
        *inputs, labels = batch
        return F.cross_entropy(self.model(*inputs), labels, self.weights, ignore_index=-1)

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        self.done = self.progress(self.global_step)
        self.trainer.should_stop = self.done >= 1


def fit(model: nn.Module, data: TrainingSet, seed: int, progress: Callable[[int], float]) -> int:
    """Train until progress(steps so far) reaches 1, and return the steps. The learning rate follows it."""

    def batches() -> Iterator[tuple[Tensor, ...]]:
        samples = data.samples(seed)
        while True:
            blocks = list(islice(samples, BLOCKS))
            yield *collate(blocks), torch.from_numpy(data.labels[np.concatenate([b.codes for b in blocks])])

    # Blocks are centred on each class equally often, but small objects still fill little of them.
    weights = torch.from_numpy(data.class_points().clip(1) ** -0.25).float()
    for name in "lightning.pytorch", "lightning.fabric":
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        trainer = Trainer(
            accelerator="cpu",
            max_epochs=1,
            barebones=True,
            plugins=[LightningEnvironment()],  # one process, also inside a cluster job
        )
        try:
            trainer.fit(_Segmenter(model.train(), weights, progress), batches())
        except SystemExit as stop:  # Lightning's answer to Ctrl-C
            raise stop.__context__ if isinstance(stop.__context__, KeyboardInterrupt) else stop from None
    return trainer.global_step
