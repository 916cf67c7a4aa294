"""Configs: frozen dataclasses of plain values, which describe a network wholly and are saved with it."""

from dataclasses import dataclass, is_dataclass
from typing import Literal, Self

from pv_models.sizes import Resolution, Width, scale

Labels = Literal["points", "clouds", "boxes"]
MAX_ENTRIES = 4096  # layers are built before a file's weights are compared with them


@dataclass(frozen=True, kw_only=True)
class Config:
    in_channels: int  # of feat, without the coordinates. With 0 the network reads positions only
    num_classes: int
    categories: int = 0

    def __post_init__(self) -> None:
        if self.num_classes < 1 or min(self.in_channels, self.categories) < 0:
            raise ValueError("num_classes must be positive, and in_channels and categories not negative")
        if _entries(self) > MAX_ENTRIES:
            raise ValueError(f"a network's settings have at most {MAX_ENTRIES:,} entries")

    @property
    def labels(self) -> Labels:
        """What the network gives: logits for each point, logits for each cloud, or a frustum's `Estimate`."""
        return "points"

    def scaled(self, width: float, resolution: float) -> Self:
        return scale(self, type(self), {Width: width, Resolution: resolution})


@dataclass(frozen=True, kw_only=True)
class HeadConfig(Config):
    head: tuple[Width, ...]  # the classifier's hidden layers
    dropout: tuple[float, ...]  # after each of them

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < len(self.head) == len(self.dropout):
            raise ValueError(f"head {self.head} needs at least one layer, and a rate in dropout for each")


def _entries(value: object) -> int:
    parts = vars(value).values() if is_dataclass(value) else value if isinstance(value, tuple | list) else ()
    return 1 + sum(map(_entries, parts))
