"""Recipes: all that says how a network is trained on a benchmark. The published ones are the files beside this."""

import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

PUBLISHED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
OWN = {path.stem: path for path in sorted(Path(__file__).parent.glob("own/*.toml"))}  # for users' data, by its kind
SHAPES, FRAMES = ("modelnet40", "shapes"), ("semantickitti", "frames")
SHORT_RUN = 1000  # steps
LEAST_SHARE = 0.25  # of the minutes for a user's data goes to training, however long the files take to read

Count = Annotated[int, Meta(ge=1, le=10**9)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]  # 0 is none
Share = Annotated[float, Meta(ge=0, lt=1)]

# The keys that only some data reads.
_ONLY = {
    **dict.fromkeys(["smoothing", "balance", "votes"], SHAPES + FRAMES),
    **dict.fromkeys(["rotate", "scale", "stretch", "mirror", "shift", "jitter"], SHAPES + FRAMES),
    **dict.fromkeys(["lovasz", "sphere", "thin"], FRAMES),
    "orthogonality": SHAPES,
    "constant_shift": ("kitti",),
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    dataset: str
    model: str
    points: Annotated[int, Meta(ge=1, le=10**6)]
    batch: Annotated[int, Meta(ge=1, le=4096)]
    epochs: Count
    steps_per_epoch: Annotated[int, Meta(ge=0, le=10**9)] = 0  # 0 is one pass over the samples
    steps: Count | None = None  # either of these two squeezes the epochs' schedule into its budget
    minutes: Positive | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**32)]
    mutual: bool

    optimizer: Literal["adam", "adamw", "sgd"]
    momentum: Share = 0.9  # SGD's, or Adam's first beta
    nesterov: bool = True
    weight_decay: Amount
    decay_vectors: bool = True  # whether biases and batch norm's weights decay too
    clip_norm: Amount = 0.0
    clip_value: Amount = 0.0
    ema: Share = 0.0  # what a running mean of the weights keeps at each step
    norm_momentum: Annotated[float, Meta(gt=0, le=1)] = 0.1

    learning_rate: Positive
    final_rate: Amount = 0.0
    schedule: Literal["cosine", "halving", "exponential"]
    halve_at: tuple[Positive, ...] = ()
    decay: Annotated[float, Meta(gt=0, le=1)] = 1.0
    decay_every: Positive = 1.0  # epochs
    warm_up: Amount = 0.0  # epochs
    smooth: bool = False  # whether the rate changes at every step, not only between epochs

    smoothing: Share = 0.0
    balance: Annotated[float, Meta(ge=0, le=1)] = 0.0
    orthogonality: Amount = 0.0
    lovasz: bool = False
    rotate: bool = False
    scale: tuple[Positive, Positive] = (1.0, 1.0)
    stretch: tuple[Positive, Positive] = (1.0, 1.0)  # a scale for each axis
    mirror: Annotated[str, Meta(pattern="^x?y?z?$")] = ""
    shift: Amount = 0.0
    jitter: Amount = 0.0
    votes: Annotated[int, Meta(ge=1, le=100)] = 1
    sphere: Amount = 0.0  # its radius in metres. 0 is the whole frame
    thin: Amount = 0.0  # training keeps one point in each cell of this size
    constant_shift: bool | None = None  # KITTI's depth shift as in the authors' code, where a fault makes it constant
    network: dict[str, Any] = field(default_factory=dict)  # arguments of `create_model`

    def __post_init__(self) -> None:
        if self.steps and self.minutes:
            raise ValueError("give minutes or steps, not both")
        for key in fields(self):
            if not self._applies(key.name) and getattr(self, key.name) not in (key.default, key.default or False):
                raise ValueError(f"{key.name} applies only to {' and '.join(_ONLY[key.name])}")
        if self.scale[0] > self.scale[1] or self.stretch[0] > self.stretch[1]:
            raise ValueError("scale and stretch are [least, most]")
        if 0 < self.sphere < 1:
            raise ValueError("sphere is a radius of at least 1 (metres), or 0 for whole frames")

    def rate(self, done: float) -> float:
        """The learning rate once this share of the training is over."""
        now = done * self.epochs
        epoch = now if self.smooth else math.floor(now + 1e-9)
        final = min(self.final_rate, self.learning_rate)
        if self.schedule == "cosine":
            rate = final + (self.learning_rate - final) * (1 + math.cos(math.pi * epoch / self.epochs)) / 2
        elif self.schedule == "halving":
            rate = self.learning_rate / 2 ** sum(epoch >= at for at in self.halve_at)
        else:
            rate = self.learning_rate * self.decay ** math.floor(epoch / self.decay_every + 1e-9)
        return max(rate, final) * (max(now / self.warm_up, 0.01) if now < self.warm_up else 1)

    def is_short(self, steps: int) -> bool:
        """Whether, after so many steps, the running means of batch norm or of the weights still lag far behind."""
        return steps < max(SHORT_RUN, 10 / self.norm_momentum, 10 / (1 - self.ema))

    def describe(self) -> dict[str, Any]:
        """As in its file."""
        values = msgspec.to_builtins(self)
        return {key: value for key, value in values.items() if value is not None and self._applies(key)}

    def _applies(self, key: str) -> bool:
        return key not in _ONLY or self.dataset in _ONLY[key]
