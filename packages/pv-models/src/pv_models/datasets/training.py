"""Train one network by a recipe, or two that teach each other.

A step's batch and its dropout depend only on the seed and the step's number. So the weights, the optimizer's state
and that number are all that a stopped run needs to go on to the same result.
"""

import os
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, nullcontext
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from pv_models.datasets.base import Benchmark
from pv_models.datasets.clouds import Batch, Cloud, stream
from pv_models.datasets.losses import orthogonality_penalties
from pv_models.datasets.memory import TooLargeError, check_batch
from pv_models.datasets.state import State
from pv_models.devices import CPU, Placement, is_out_of_memory, repeatable
from pv_models.fitting import Loop
from pv_models.layers.point_operator import PointOperator
from pv_models.networks.base import Network
from pv_models.recipes import LEAST_SHARE, Recipe

SAVE_EVERY_S = 60
SETTLING_BATCHES = 16  # after a short run, batch norm's statistics are measured anew on so many
WORKERS = 4  # processes that make batches for a GPU


def mutual_loss(logits: Tensor, teacher: Tensor) -> Tensor:
    """KL(teacher ‖ logits) between their softmaxes, averaged over the rows. No gradient reaches the teacher."""
    return F.kl_div(logits.log_softmax(1), teacher.detach().log_softmax(1), reduction="batchmean", log_target=True)


class Batches(Dataset[list[Cloud]]):
    """The clouds of each step. A pass over the samples drops its last partial batch, unless that is its only one."""

    def __init__(self, benchmark: Benchmark, samples: int, recipe: Recipe) -> None:
        self.benchmark, self.samples, self.recipe = benchmark, samples, recipe
        self.size = min(recipe.batch, samples)
        self.per_pass = samples // self.size
        self.per_epoch = recipe.steps_per_epoch or self.per_pass

    def __getitem__(self, step: int) -> list[Cloud]:
        seed, (epoch, number) = self.recipe.seed, divmod(step, self.per_pass)
        chosen = _order(seed, epoch, self.samples)[number * self.size :][: self.size].tolist()
        return [self.benchmark.sample(i, self.recipe.points, stream(seed, "sample", epoch, i)) for i in chosen]

    def from_step(self, first: int, device: torch.device) -> Generator[list[Cloud], None, None]:
        workers = 0 if device == CPU else min(WORKERS, (os.cpu_count() or 1) - 1)
        # Arrays come through a pipe. Tensors would need shared memory, of which containers have little.
        yield from DataLoader(self, None, sampler=count(first), num_workers=workers, collate_fn=list)


class Training(Loop):
    """`save` is given the state and the latest loss, regularly and at the end. The command began at `started`."""

    def __init__(
        self,
        models: Sequence[Network],
        batches: Batches,
        placement: Placement,
        save: Callable[[State, float], None],
        advance: Callable[[float], None],
        started: float | None = None,
    ) -> None:
        super().__init__(self._progress, placement)
        self.models, self.batches, self.save, self.advance = nn.ModuleList(models), batches, save, advance
        self.recipe, self.benchmark = batches.recipe, batches.benchmark
        self.started, self.preparing, self.seconds = started or time.monotonic(), 0.0, 0.0
        # Each weight has its own moments, so one optimizer acts as one for each network, on the same schedule.
        self.optimizer = _optimizer(list(self.models.parameters()), self.recipe)
        weights = self.models.parameters() if self.recipe.ema else ()
        self.means = nn.ParameterList(weight.detach().clone() for weight in weights).requires_grad_(False)
        # Drop-connect grows from 0 to the network's rate.
        self.drops = [(layer.drop, layer.drop.p) for layer in self.modules() if isinstance(layer, PointOperator)]
        self.norms = [norm for norm in self.modules() if isinstance(norm, nn.modules.batchnorm._BatchNorm)]
        for norm in self.norms:
            norm.momentum = self.recipe.norm_momentum

    def resume(self, state: State) -> None:
        self.load_state_dict(state.weights)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state.moments})
        self.steps, self.seconds = state.steps, state.seconds
        self.done = self._progress(self.steps)

    def finish(self) -> None:
        """Train to the end. The recipe's batch is never reduced: running out of memory is an error."""
        device = self.placement.device
        try:
            with nullcontext() if self.recipe.minutes else repeatable(device, "warn"):
                if self.done < 1:
                    if device == CPU:
                        smallest = min(self.batches[0], key=lambda cloud: len(cloud.pos))
                        check_batch(list(self.models), smallest, self.batches.size)  # type: ignore[arg-type]
                    with closing(self.batches.from_step(self.steps, device)) as batches:
                        self.run(batches)
                if self.recipe.is_short(self.steps):
                    self._settle()
                else:
                    for mean, weight in zip(self.means, self.models.parameters(), strict=False):
                        weight.detach().copy_(mean)
        except ValueError:  # networks that compute positions refuse NaN before a save would
            self._check_weights()
            raise
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            advice = str(error) if isinstance(error, TooLargeError) else "use a smaller --batch"
            size = f"{self.batches.size} clouds of {self.recipe.points:,} points"
            raise MemoryError(f"a batch of {size} does not fit on {device}; {advice}") from error

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def rate(self) -> float:
        return self.recipe.rate(self.done)

    def on_train_start(self) -> None:
        self.follow()
        self.saved, self.clock = self.seconds, 0.0

    def training_step(self, clouds: list[Cloud]) -> Tensor:
        device, seed = self.placement.device, int(stream(self.recipe.seed, "step", self.steps).integers(2**63))
        torch.default_generator.manual_seed(seed)  # torch.manual_seed formats a stack trace for each idle backend
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        batch = Batch.of(clouds).to(device)
        for layer, rate in self.drops:
            layer.p = rate * self.done
        outputs, losses = [], []
        for model in self.models:
            with orthogonality_penalties(model, self.recipe.orthogonality) as penalties:
                outputs.append(batch.through(model))  # type: ignore[arg-type]
            losses.append(self.benchmark.loss(outputs[-1], *batch.targets) + sum(penalties))
        self.latest = losses[0].detach()
        if self.recipe.mutual:
            first, second = map(self.benchmark.logits, outputs)
            losses += [mutual_loss(first, second), mutual_loss(second, first)]
        return torch.stack(losses).sum()

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        for model in self.models:
            if self.recipe.clip_value:
                nn.utils.clip_grad_value_(model.parameters(), self.recipe.clip_value)
            if self.recipe.clip_norm:
                nn.utils.clip_grad_norm_(model.parameters(), self.recipe.clip_norm)

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        for mean, weight in zip(self.means, self.models.parameters(), strict=False):
            mean.lerp_(weight.detach(), 1 - self.recipe.ema)
        now = time.monotonic()
        self.seconds += now - (self.clock or now)  # from the end of the first step, which may compile kernels
        self.preparing, self.clock = self.preparing or now - self.started, now
        super().on_train_batch_end(outputs, batch, index)
        if self.done >= 1 or self.seconds - self.saved >= SAVE_EVERY_S:
            self._check_weights()
            state = State(self.state_dict(), self.optimizer.state_dict()["state"], self.steps, self.seconds)
            self.save(state, float(self.latest))
            self.saved = self.seconds

    def _check_weights(self) -> None:
        if not all(tensor.isfinite().all() for tensor in self.state_dict().values()):
            raise ValueError(f"training diverged by step {self.steps:,}; lower the learning_rate")

    def _progress(self, steps: int) -> float:
        recipe = self.recipe
        total = recipe.steps or recipe.epochs * self.batches.per_epoch
        done = self.seconds / self._allowance(60 * recipe.minutes, steps) if recipe.minutes else steps / total
        self.advance(done - self.done)
        return done

    def _allowance(self, budget: float, steps: int) -> float:
        """The seconds for training. On a user's data the budget is the whole command's."""
        if not self.benchmark.own:
            return budget
        scored = self.benchmark.scored * (self.benchmark.options.votes or self.recipe.votes) / self.batches.size
        # A batch that only goes forward costs up to a third of a step; the rest is for saving and exiting.
        reserve = 3 + (min(steps, SETTLING_BATCHES) + scored) / 3 * self.seconds / max(steps - 1, 1)
        return max(budget - self.preparing - reserve, LEAST_SHARE * budget)

    @torch.no_grad()
    def _settle(self) -> None:
        """Measure batch norm's statistics on the final weights. Running ones still remember much earlier weights."""
        self.placement.move(self.eval())
        for norm in self.norms:
            norm.reset_running_stats()
            norm.train().momentum = None  # a plain mean
        for step in range(self.steps, self.steps + min(self.steps, SETTLING_BATCHES)):
            batch = Batch.of(self.batches[step]).to(self.placement.device)
            for model in self.models:
                batch.through(model)  # type: ignore[arg-type]
        for norm in self.norms:
            norm.eval().momentum = self.recipe.norm_momentum


def _optimizer(weights: list[nn.Parameter], recipe: Recipe) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in weights if recipe.decay_vectors or weight.ndim > 1]},
        {"params": [weight for weight in weights if not recipe.decay_vectors and weight.ndim < 2], "weight_decay": 0},
    ]
    if recipe.optimizer == "sgd":
        nesterov = recipe.nesterov and recipe.momentum > 0
        return torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=nesterov, weight_decay=recipe.weight_decay)
    adam = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
    return adam(groups, betas=(recipe.momentum, 0.999), weight_decay=recipe.weight_decay, fused=True)


@lru_cache(1)
def _order(seed: int, epoch: int, samples: int) -> np.ndarray:
    return stream(seed, "order", epoch).permutation(samples)
