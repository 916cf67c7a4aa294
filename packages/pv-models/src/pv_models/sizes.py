"""Sizes that the multipliers of `create_model` act on, wherever they stand in a config or in its parts."""

from dataclasses import is_dataclass, replace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

Width = Annotated[int, "width"]
Resolution = Annotated[int, "resolution"]


def scale(value: Any, hint: Any, factors: dict[Any, float]) -> Any:
    """value, whose type is `hint`, with each size times its factor, rounded down but not to 0."""
    if hint in factors:
        return max(int(factors[hint] * value), 1)
    if is_dataclass(value) and not isinstance(value, type):
        hints = get_type_hints(type(value), include_extras=True)
        return replace(value, **{name: scale(getattr(value, name), hints[name], factors) for name in hints})
    if get_origin(hint) is tuple:
        parts = get_args(hint)
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        return tuple(scale(item, part, factors) for item, part in zip(value, parts, strict=True))
    return value
