"""Configs: frozen dataclasses of plain values, which describe a network wholly and are saved with it."""

from dataclasses import dataclass, is_dataclass, replace
from typing import Annotated, Any, Self, get_args, get_origin, get_type_hints

# Sizes that the multipliers of `create_model` act on, wherever they stand in a config or in its parts.
Width = Annotated[int, "width"]
Resolution = Annotated[int, "resolution"]


@dataclass(frozen=True, kw_only=True)
class Config:
    in_channels: int  # of feat, without the coordinates. With 0 the network reads positions only
    num_classes: int
    categories: int = 0

    def __post_init__(self) -> None:
        if self.num_classes < 1 or min(self.in_channels, self.categories) < 0:
            raise ValueError("num_classes must be positive, and in_channels and categories not negative")

    def scaled(self, width: float, resolution: float) -> Self:
        return _scale(self, type(self), {Width: width, Resolution: resolution})


@dataclass(frozen=True, kw_only=True)
class HeadConfig(Config):
    head: tuple[Width, ...]  # the classifier's hidden layers
    dropout: tuple[float, ...]  # after each of them

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < len(self.head) == len(self.dropout):
            raise ValueError(f"head {self.head} needs at least one layer, and a rate in dropout for each")


def _scale(value: Any, hint: Any, factors: dict[Any, float]) -> Any:
    if hint in factors:
        return max(int(factors[hint] * value), 1)
    if is_dataclass(value) and not isinstance(value, type):
        hints = get_type_hints(type(value), include_extras=True)
        return replace(value, **{name: _scale(getattr(value, name), hints[name], factors) for name in hints})
    if get_origin(hint) is tuple:
        parts = get_args(hint)
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        return tuple(_scale(item, part, factors) for item, part in zip(value, parts, strict=True))
    return value
