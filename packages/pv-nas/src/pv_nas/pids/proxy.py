"""Proxy training: the short run by which networks are compared, all of it within the training split."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from pv_models.datasets.clouds import Evaluation
from pv_models.datasets.frames import Frames
from pv_models.datasets.shapes import Shapes
from pv_models.datasets.training import Batches, Training
from pv_models.devices import Placement
from pv_models.inference import optimize
from pv_models.networks.base import Network
from pv_models.recipes import Recipe, composing
from pv_nas.workloads.base import Description, Watch

OWN_STEPS = 200  # on a user's data, which has no published proxy
SCORED_SHARE, LEAST_SCORED = 0.5, 32  # validation runs this share of the clouds that training does, or so many
SEARCH_WIDTHS = {"stem": 16, "head": 512}
ADAM_EPSILON = 0.01  # PIDS's
# Where PIDS's proxy recipes differ from its final ones. Weight decay is twice the factor of the authors' L2 term.
_SHARED: dict[str, Any] = {"batch": 10, "learning_rate": 0.002, "warm_up": 0.0, "ema": 0.9, "norm_momentum": 0.01}
_CHANGES: dict[str, dict[str, Any]] = {
    "modelnet40": {
        "epochs": 7,
        "steps_per_epoch": 500,
        "optimizer": "sgd",
        "weight_decay": 2e-5,
        "stretch": (0.9, 1.1),
        "jitter": 0.005,
        "votes": 3,
    },
    "semantickitti": {"epochs": 6, "steps_per_epoch": 750, "optimizer": "adam", "weight_decay": 6e-4},
}
_DROPOUT = {"modelnet40": 0.0, "semantickitti": 0.25}
# In a few steps, its optimizers hardly move the loss, and its running means lag.
_SHORT: dict[str, Any] = {"optimizer": "adamw", "ema": 0.0, "norm_momentum": 0.1, "smooth": True, "votes": 1}


def proxy_recipe(final: Recipe, steps: int | None) -> Recipe:
    """From the recipe of the final training. Without `steps`, it has PIDS's length."""
    if final.dataset not in _CHANGES:
        return replace(final, minutes=None, steps=steps or OWN_STEPS)
    network = final.network | {"dropout": _DROPOUT[final.dataset]}
    recipe = replace(final, **_SHARED | _CHANGES[final.dataset], network=network)
    recipe = replace(recipe, steps=(steps := steps or recipe.epochs * recipe.steps_per_epoch))
    return replace(recipe, **_SHORT) if recipe.is_short(steps) else recipe


def build(description: Description, recipe: Recipe, benchmark: Shapes | Frames) -> Network:
    """The described network, with the weights of the recipe's seed."""
    settings = dict(description)
    if (family := settings.pop("family", "pids")) != "pids":
        raise ValueError(f"on {benchmark.title}, a search is among PIDS networks, not {family}")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        return composing.build(replace(recipe, network=recipe.network | settings), benchmark)


@dataclass(frozen=True)
class Proxy:
    """It can be pickled, for a process that finds the data and its cache at the same paths."""

    batches: Batches
    benchmark: Shapes | Frames

    @classmethod
    def within(cls, benchmark: Shapes | Frames, recipe: Recipe) -> Self:
        """From a benchmark whose training split is prepared, and a `proxy_recipe`."""
        assert recipe.steps
        clouds = max(SCORED_SHARE * recipe.steps * recipe.batch, LEAST_SCORED)
        part, samples = benchmark.divided(recipe, clouds)
        return cls(Batches(part, samples, recipe), part)

    def __call__(self, description: Description, watch: Watch, placement: Placement) -> float | None:
        """Accuracy on shapes and mIoU on frames, in per cent. None once `watch` says to stop."""
        recipe, benchmark = self.batches.recipe, self.benchmark
        model = build(description if benchmark.own else description | SEARCH_WIDTHS, recipe, benchmark)
        try:
            with torch.random.fork_rng(devices=[]):
                _Watched(model, self.batches, placement, watch).finish()
        except _StoppedError:
            return None
        fast = optimize(model.cpu(), graphs=False)
        scores = benchmark.evaluate(Evaluation(fast, recipe.points, recipe.seed, recipe.batch, placement))
        return scores.values["accuracy" if benchmark.labels == "clouds" else "miou"]


class _StoppedError(Exception):
    pass


class _Watched(Training):
    def __init__(self, model: Network, batches: Batches, placement: Placement, watch: Watch) -> None:
        super().__init__([model], batches, placement, lambda state, loss: None, lambda amount: None)
        self.watch = watch
        if self.recipe.optimizer == "adam":
            for group in self.optimizer.param_groups:
                group["eps"] = ADAM_EPSILON

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        super().on_train_batch_end(outputs, batch, index)
        if self.watch(self.done, float(self.latest)):
            raise _StoppedError
