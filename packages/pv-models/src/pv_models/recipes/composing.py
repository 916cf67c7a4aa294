"""From a published recipe, a user's file and options to the recipe to train by, its network, and how they differ."""

import tomllib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import msgspec

from pv_data import PointDataError
from pv_data.datasets.text import read_text
from pv_models.choosing import check_labels, choose_model, described, made_for
from pv_models.datasets.base import Benchmark
from pv_models.networks.base import Network
from pv_models.networks.config import Config
from pv_models.recipes import OWN, PUBLISHED, Recipe
from pv_models.recipes.papers import DIFFERENCES, VARIANTS
from pv_models.registry import create_model, preset_of

_KEYS = [field.name for field in fields(Recipe)]
_MULTIPLIER = Annotated[float, msgspec.Meta(gt=0, le=16)]
_BUDGETS = ("epochs", "minutes", "steps")


def published(kind: type[Benchmark], model: str) -> Recipe:
    """The network's recipe on this benchmark or, if none is published, that of the default network."""
    source = model if _has_recipe(kind, model) else f"{kind.family}.{kind.name}"
    recipe = msgspec.toml.decode((OWN[kind.name] if kind.own else PUBLISHED[source]).read_bytes(), type=Recipe)
    return recipe if recipe.model == model else replace(recipe, model=model, network={"width": 1.0})


def parse_settings(texts: Iterable[str]) -> dict[str, Any]:
    """From KEY=VALUE, where a value is TOML or else a string.

    Example:
        >>> parse_settings(["depth=3", "network.devoxelize=nearest"])
        {'depth': 3, 'devoxelize': 'nearest'}
    """
    settings: dict[str, Any] = {}
    for text in texts:
        key, equals, value = map(str.strip, text.removeprefix("network.").partition("="))
        if not equals:
            raise ValueError(f"--set needs KEY=VALUE, not {text!r}")
        settings[key] = value
        with suppress(tomllib.TOMLDecodeError):
            settings[key] = tomllib.loads(f"value = {value}")["value"]
    return settings


def compose(kind: type[Benchmark], file: Path | None, changes: Mapping[str, Any]) -> Recipe:
    """The published recipe, overridden by the file and then by changes, which hold its keys and the network's alike."""
    try:
        own = tomllib.loads(read_text(file)) if file else {}
    except tomllib.TOMLDecodeError as error:
        raise PointDataError(str(file), f"is not TOML: {error}") from error
    if file and not own:  # what a failed `pv3d recipe NAME > FILE` leaves
        raise PointDataError(file, "sets nothing; `pv3d recipe` prints one to change")
    name = str(changes.get("model", own.get("model", kind.family)))
    recipe = published(kind, model := choose_model(name, kind.preset, kind.labels, kind.title))
    recipe = _changed(recipe, {"network": msgspec.to_builtins(described(name))})
    if own.keys() & _BUDGETS:
        recipe = replace(recipe, steps=None, minutes=None)
    try:
        _refuse_unknown(own, _KEYS, "a recipe")
        recipe = _changed(recipe, own | {"model": model})
    except ValueError as error:
        raise PointDataError(str(file), str(error)) from error

    _refuse_unknown(changes, [*_KEYS, *_hints(model)], f"a recipe for {model}")
    if len(budgets := [key for key in _BUDGETS if key in changes]) > 1:
        raise ValueError(f"give --{budgets[0]} or --{budgets[1]}, not both")
    top = {key: value for key, value in changes.items() if key in _KEYS}
    network = {key: value for key, value in changes.items() if key not in _KEYS}
    before = replace(recipe, steps=None, minutes=None) if budgets else recipe
    recipe = _changed(before, {"network": network} | top | {"model": model})
    return replace(recipe, **{key: at for key, at in _squeezed(before, recipe.epochs).items() if key not in changes})


def build(recipe: Recipe, benchmark: Benchmark) -> Network:
    """The recipe's network with random weights, fitted to the data's channels, classes and categories."""
    preset, sizes = preset_of(recipe.model), dict(benchmark.sizes)
    if not preset.in_channels:
        sizes["in_channels"] = 0
    if not preset.categories and made_for(recipe.model) == benchmark.preset:
        sizes["categories"] = 0
    model = create_model(recipe.model, **sizes | _settings(recipe))
    check_labels("the recipe's network", model.config.labels, benchmark.labels, benchmark.title)
    if cause := misfit(model.config, benchmark):
        raise ValueError(f"the recipe's network {cause}")
    return model


def misfit(config: Config, benchmark: Benchmark) -> str | None:
    """Why a network cannot run on the data, if so. It may ignore the features and the category."""
    for key, size in benchmark.sizes.items():
        if (own := getattr(config, key)) not in (size, 0):
            return f"has {key} = {own}, but {'this download of ' * (not benchmark.own)}{benchmark.title} has {size}"
    return None


def departures(kind: type[Benchmark], recipe: Recipe) -> list[str]:
    """How a recipe differs from what is published."""
    paper, found = published(kind, recipe.model), []
    if made_for(recipe.model) != kind.preset:
        found.append(f"{recipe.model} is made for other data, and is adapted to these channels and classes.")
    if kind.own:
        return found
    source, by_pvcnn = recipe.model, "pvcnn" in kind.family
    if not _has_recipe(kind, source):
        source, authors = f"{kind.family}.{kind.name}", "PVCNN's" if by_pvcnn else "PIDS's"
        found.append(f"{recipe.model} has no recipe for {kind.title} from {authors} authors, so {authors} is used.")
    defaults = {"width": 1, "resolution": 1, **vars(preset_of(recipe.model))} | _settings(paper)
    changed = {key: value for key, value in _settings(recipe).items() if value != defaults[key]}
    if changed and changed not in VARIANTS.get(recipe.model, []):
        listed = (f"{key} = {value}" if len(str(value)) < 60 else f"these {key}" for key, value in changed.items())
        found.append(f"The paper has no {recipe.model} with {', '.join(listed)}.")
    if recipe.mutual:
        but = "in the authors' code, but " * by_pvcnn
        found.append(f"Deep mutual learning is {but}not in the paper.")
    if recipe.steps or recipe.minutes:
        budget = f"{recipe.steps:,} steps" if recipe.steps else f"{recipe.minutes:g} minutes"
        found.append(f"The schedule of {recipe.epochs} epochs is fitted into {budget}.")
    paper = replace(paper, **_squeezed(paper, recipe.epochs))
    told = {"model", "network", "mutual", "steps", "minutes", "seed", "constant_shift"}
    told |= set() if recipe.schedule == paper.schedule == "halving" else {"halve_at"}
    for key in _KEYS:
        if key not in told and (ours := getattr(recipe, key)) != (theirs := getattr(paper, key)):
            found.append(f"The recipe has {key} = {_shown(ours)}, not {_shown(theirs)}.")
    return found + DIFFERENCES.get(source, [])


def _shown(value: object) -> object:
    return msgspec.json.encode(value).decode() if isinstance(value, bool | tuple) or value == "" else value


def _changed(recipe: Recipe, changes: Mapping[str, Any]) -> Recipe:
    new = msgspec.convert(recipe.describe() | dict(changes), Recipe)
    new = replace(new, network=recipe.network | new.network)
    if new.dataset != recipe.dataset:
        raise ValueError(f"the recipe is for the dataset {new.dataset!r}, but this one is {recipe.dataset!r}")
    if new.schedule == "halving" and not new.halve_at:
        raise ValueError('the schedule "halving" needs halve_at, a list of epochs')
    if new.schedule == "exponential" and new.decay == 1:
        raise ValueError('the schedule "exponential" needs decay, a factor below 1')
    _settings(new)
    return new


def _settings(recipe: Recipe) -> dict[str, Any]:
    """The network's settings, in the types that its config declares."""
    hints, settings = _hints(recipe.model), {}
    _refuse_unknown(recipe.network, hints, f"[network] for {recipe.model}")
    for key, value in recipe.network.items():
        try:
            settings[key] = msgspec.convert(value, hints[key])
        except msgspec.ValidationError as error:
            raise ValueError(f"{key} = {value!r} is wrong: {error}") from error
    return settings


def _refuse_unknown(keys: Iterable[str], known: Collection[str], owner: str) -> None:
    for key in keys:
        if key not in known:
            raise ValueError(f"{owner} has no key {key!r}; try {', '.join(get_close_matches(key, known) or known)}")


def _hints(model: str) -> dict[str, Any]:
    return {"width": _MULTIPLIER, "resolution": _MULTIPLIER, **get_type_hints(type(preset_of(model)))}


def _has_recipe(kind: type[Benchmark], model: str) -> bool:
    return model in PUBLISHED and made_for(model) == kind.name


def _squeezed(recipe: Recipe, epochs: int) -> dict[str, Any]:
    """Its keys that count epochs, for a schedule of another length."""
    keys = {"halve_at": tuple(at * epochs / recipe.epochs for at in recipe.halve_at)}
    spans = ["warm_up", "decay_every"] if recipe.schedule == "exponential" else ["warm_up"]
    return keys | {key: getattr(recipe, key) * (epochs / recipe.epochs) for key in spans}
