"""Recipes: all that says how a network is trained on a benchmark. The published ones are the files beside this."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

PUBLISHED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}

Count = Annotated[int, Meta(ge=1, le=10**9)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    dataset: str
    model: str
    points: Annotated[int, Meta(ge=1, le=10**6)]
    batch: Annotated[int, Meta(ge=1, le=4096)]
    epochs: Count
    steps: Count | None = None  # either of these two squeezes the epochs' schedule into its budget
    minutes: Positive | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**32)]
    mutual: bool
    optimizer: Literal["adam", "adamw", "sgd"]
    learning_rate: Positive
    weight_decay: Annotated[float, Meta(ge=0, le=1e9)]
    schedule: Literal["cosine", "halving"]
    halve_at: tuple[Positive, ...] = ()
    constant_shift: bool | None = None  # KITTI's depth shift as in the authors' code, where a fault makes it constant
    network: dict[str, Any] = field(default_factory=dict)  # arguments of `create_model`

    def __post_init__(self) -> None:
        if self.steps and self.minutes:
            raise ValueError("give minutes or steps, not both")
        if self.constant_shift and self.dataset != "kitti":
            raise ValueError("constant_shift applies only to KITTI")

    def rate(self, done: float) -> float:
        """The learning rate once this share of the training is over. It changes between epochs."""
        epoch = math.floor(done * self.epochs + 1e-9)
        if self.schedule == "cosine":
            return self.learning_rate * (1 + math.cos(math.pi * epoch / self.epochs)) / 2
        return self.learning_rate / 2 ** sum(epoch >= at for at in self.halve_at)

    def describe(self) -> dict[str, Any]:
        """As in its file."""
        return {key: value for key, value in msgspec.to_builtins(self).items() if value is not None}
