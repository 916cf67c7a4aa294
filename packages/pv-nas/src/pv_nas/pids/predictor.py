"""Networks that predict an architecture's score: PIDS's dense-sparse predictor, and the MLPs that it is compared to."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pv_nas.space import Choices

Values = Mapping[str, Sequence[Any]]

WIDTH, TOWER, DROPOUT = 256, (64, 128, 256), 0.5
SMALL_EMBEDDING = 64
MOST_VALUES = 4096  # decisions times the longest list. Work grows with its square
TOWERS = ("depth", "width"), ("expansion",)  # a decision goes to the tower that has a word of its name


class Predictor(nn.Module):
    """Its output is the scaled score: 0 and 1 stand for `bounds`, the worst and best scores that it was fitted to.

    Calling it takes (B, D) int64, the place of each decision's value in its list.
    """

    kind: ClassVar[str]
    top: nn.Sequential

    def __init__(self, values: Values) -> None:
        super().__init__()
        if not (values and all(len(own) for own in values.values())):
            raise ValueError("a predictor needs decisions, and at least one value for each")
        if len(values) * max(map(len, values.values())) > MOST_VALUES:
            raise ValueError(f"for a predictor, the decisions times the most values of one may be {MOST_VALUES:,}")
        self.values = {name: list(own) for name, own in values.items()}
        self.bounds = nn.Buffer(torch.tensor([0.0, 1.0], dtype=torch.float64))

    def encode(self, architectures: Iterable[Choices]) -> Tensor:
        rows = []
        for choices in architectures:
            try:
                rows.append([own.index(choices[name]) for name, own in self.values.items()])
            except (KeyError, ValueError):
                name = next(name for name, own in self.values.items() if choices.get(name, ...) not in own)
                raise ValueError(f"{name} must be one of {self.values[name]}, not {choices.get(name)!r}") from None
        return torch.from_numpy(np.array(rows, np.int64).reshape(-1, len(self.values)))

    @torch.inference_mode()
    def scaled(self, architectures: Iterable[Choices]) -> np.ndarray:
        """(B,) float32, about 0 to 1."""
        return torch.cat([self(part) for part in self.encode(architectures).split(1024)]).numpy()

    def predict(self, architectures: Iterable[Choices]) -> np.ndarray:
        """(B,) float64, in the unit of the records."""
        low, high = self.bounds.tolist()
        return low + (high - low) * self.scaled(architectures).astype(float)


class Numbers(nn.Module):
    """Some decisions as ln(1 + value), standardised over the space. Values that are no amounts go by their place."""

    def __init__(self, values: Values, names: Sequence[str]) -> None:
        super().__init__()
        self.columns = _columns(values, names)
        logs = [[math.log1p(amount) for amount in _amounts(values[name])] for name in names]
        self.logs = nn.Buffer(torch.tensor([own + [0.0] * (max(map(len, logs)) - len(own)) for own in logs]).T)
        self.mean = nn.Buffer(torch.tensor([float(np.mean(own)) for own in logs]))
        self.variance = nn.Buffer(torch.tensor([float(np.var(own)) for own in logs]))

    def forward(self, index: Tensor) -> Tensor:
        return F.batch_norm(self.logs.gather(0, index[:, self.columns]), self.mean, self.variance)


class Tokens(nn.Module):
    """Some decisions as (B, decisions, width), from a table for each."""

    def __init__(self, values: Values, names: Sequence[str], width: int) -> None:
        super().__init__()
        self.columns = _columns(values, names)
        rows = max((len(values[name]) for name in names), default=1)
        limit = math.sqrt(6 / (rows + width))  # Xavier's, for each table
        self.tables = nn.Parameter(torch.empty(len(names), rows, width).uniform_(-limit, limit))

    def forward(self, index: Tensor) -> Tensor:
        return F.embedding(self.rows(index), self.tables.flatten(0, 1))

    def rows(self, index: Tensor) -> Tensor:
        """(B, decisions): the places in the tables, if those are stacked."""
        return index[:, self.columns] + self.tables.shape[1] * torch.arange(len(self.columns))


class DenseSparse(Predictor):
    """Depths and widths pass through one tower, and expansions through another; every other decision is embedded.

    The top reads each tower's output, and all dot products among that output and the embeddings.
    """

    kind = "dense-sparse"

    def __init__(self, values: Values) -> None:
        super().__init__(values)
        rest, self.towers = list(values), nn.ModuleList()
        for words in TOWERS:
            if names := [name for name in rest if any(word in name for word in words)]:
                self.towers.append(nn.Sequential(Numbers(values, names), *_layers(len(names), *TOWER)))
                rest = [name for name in rest if name not in names]
        self.tokens, self.rows = Tokens(values, rest, WIDTH), len(rest) + bool(self.towers)
        products = self.rows * (self.rows + 1) // 2
        self.top = nn.Sequential(nn.Dropout(DROPOUT), *_top(len(self.towers) * (WIDTH + products) or products))

    def forward(self, index: Tensor) -> Tensor:
        # A batch has far more embeddings than the tables have, so their products are taken once and looked up.
        table, rows, parts = self.tokens.tables.flatten(0, 1), self.tokens.rows(index), []
        among = (table @ table.T).index_select(0, rows.flatten()).view(*rows.shape, len(table))
        among = among.gather(2, rows[:, None].expand(-1, rows.shape[1], -1))
        for tower in self.towers:
            dense = tower(index)
            first = torch.cat([dense.square().sum(1, keepdim=True), (dense @ table.T).gather(1, rows)], 1)
            parts += [dense, self._lower(torch.cat([first[:, :, None], F.pad(among, (0, 0, 1, 0))], 2))]
        return self.top(torch.cat(parts or [self._lower(among)], 1))[:, 0]

    def _lower(self, products: Tensor) -> Tensor:
        return products.flatten(1).index_select(1, self._triangle)

    @cached_property
    def _triangle(self) -> Tensor:
        with torch.inference_mode(False):  # training may follow
            return torch.ones(self.rows, self.rows).tril().flatten().nonzero()[:, 0]


class DenseMLP(Predictor):
    kind = "dense"

    def __init__(self, values: Values) -> None:
        super().__init__(values)
        self.numbers, self.top = Numbers(values, list(values)), _top(len(values))

    def forward(self, index: Tensor) -> Tensor:
        return self.top(self.numbers(index))[:, 0]


class EmbeddingMLP(Predictor):
    kind = "embedding"

    def __init__(self, values: Values) -> None:
        super().__init__(values)
        self.tokens, self.top = Tokens(values, list(values), SMALL_EMBEDDING), _top(len(values) * SMALL_EMBEDDING)

    def forward(self, index: Tensor) -> Tensor:
        return self.top(self.tokens(index).flatten(1))[:, 0]


PREDICTORS: dict[str, type[Predictor]] = {own.kind: own for own in (DenseSparse, DenseMLP, EmbeddingMLP)}


def _columns(values: Values, names: Sequence[str]) -> Tensor:
    """Not a buffer, so that no file can change it."""
    places = {name: place for place, name in enumerate(values)}
    return torch.tensor([places[name] for name in names], dtype=torch.int64, device="cpu")


def _amounts(own: Sequence[Any]) -> Sequence[float]:
    return own if all(isinstance(value, int | float) and 0 <= value < math.inf for value in own) else range(len(own))


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_normal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _layers(*sizes: int) -> list[nn.Module]:
    return [layer for pair in pairwise(sizes) for layer in (_linear(*pair), nn.ReLU())]


def _top(inputs: int) -> nn.Sequential:
    return nn.Sequential(*_layers(inputs, WIDTH, WIDTH), _linear(WIDTH, 1))
