"""Clouds on their way to a network: seeded draws, batches, and evaluation in batches."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pv_data.datasets.cache import Bar, no_bar
from pv_models.devices import Placement
from pv_models.labelling import collate
from pv_models.networks.base import Network


def stream(*key: object) -> np.random.Generator:
    """A random stream of its own for each key, such as (seed, epoch, index) or (seed, "Area_5/office_1")."""
    return np.random.default_rng(list(hashlib.sha256("\0".join(map(str, key)).encode()).digest()))


class Cloud(NamedTuple):
    pos: np.ndarray  # (N, 3) float32
    feat: np.ndarray  # (N, C) float32, where C may be 0
    category: int | None = None
    # What the loss needs, in its dtypes. A batch joins each along axis 0, so one per cloud has the shape (1, ...).
    targets: tuple[np.ndarray, ...] = ()


class Batch(NamedTuple):
    pos: Tensor
    feat: Tensor
    batch: Tensor
    category: Tensor | None
    targets: Sequence[Tensor]

    @classmethod
    def of(cls, clouds: Sequence[Cloud]) -> "Batch":
        category = None if clouds[0].category is None else torch.tensor([int(c.category or 0) for c in clouds])
        targets = [torch.from_numpy(np.concatenate(parts)) for parts in zip(*(c.targets for c in clouds), strict=True)]
        return cls(*collate(clouds), category, targets)

    def to(self, device: torch.device) -> "Batch":
        def move(tensor: Any) -> Any:
            return None if tensor is None else tensor.to(device, non_blocking=True)

        return Batch._make([*map(move, self[:-1]), list(map(move, self.targets))])

    def through(self, model: Network) -> Any:
        return model(self.pos, self.feat, self.batch, self.category if model.config.categories else None)


@dataclass(frozen=True)
class Evaluation:
    """A model to score, and what every protocol is run with."""

    model: Network  # in eval mode
    points: int  # in each cloud, by the model's recipe
    seed: int = 0  # draw from `stream(seed, the item's name)`, so that order and batch change nothing
    batch: int = 32  # clouds at a time, or fewer once memory has run out
    placement: Placement = field(default_factory=Placement)
    bar: Bar = no_bar

    def outputs(
        self, clouds: Iterable[Cloud], read: Callable[[Any], Tensor], *, per_point: bool
    ) -> Iterator[np.ndarray]:
        """For each cloud, its rows of read(the network's output), or its one row unless `per_point`."""

        def run(group: Sequence[Cloud]) -> list[np.ndarray]:
            self.placement.move(self.model)
            with torch.inference_mode():
                rows = read(Batch.of(group).to(self.placement.device).through(self.model)).cpu().numpy()
            return np.split(rows, np.cumsum([len(c.pos) for c in group[:-1]], dtype=int)) if per_point else list(rows)

        clouds = iter(clouds)
        while group := list(islice(clouds, self.batch)):
            while group:
                done = self.placement.attempt(run, group)
                del group[: len(done)]
                yield from done
