"""Choose a network for some data, from what a user calls it."""

from difflib import get_close_matches
from typing import Any

from pv_models.descriptions import check_description, read_description
from pv_models.networks.config import Labels
from pv_models.registry import FAMILIES, list_models, preset_of

_JOBS = {"points": "labels points", "clouds": "classifies whole shapes", "boxes": "finds boxes in KITTI's frustums"}
_UNITS = {"scan": "block sides", "semantickitti": "metres"}  # so far apart that neither's presets learn on the other


def made_for(model: str) -> str:
    """The data of "family.preset", such as "shapenet" for "pointnet2.shapenet_ssg"."""
    return model.partition(".")[2].partition("_")[0]


def choose_model(name: str, preset: str, labels: Labels, title: str) -> str:
    """The "family.preset" that name means on the data called title.

    A family means this preset, or else its first that gives these labels. So does a description's file.
    """
    if _is_description(name):
        check_description(name, chosen := choose_model(read_description(name).family, preset, labels, title))
        return chosen
    if name in FAMILIES:
        presets = [f"{name}.{own}" for own in FAMILIES[name].presets]
        name = min(presets, key=lambda own: (preset_of(own).labels != labels, own != f"{name}.{preset}"))
    if name not in (names := list_models()):
        near = get_close_matches(name, [*FAMILIES, *names]) or names
        raise ValueError(f"there is no model named {name!r}; try {', '.join(near)}")
    check_labels(name, preset_of(name).labels, labels, title)
    if {made_for(name), preset} == _UNITS.keys():
        suited = ", ".join(own for own in names if own.endswith(f".{preset}"))
        cause = f"has its sizes in {_UNITS[made_for(name)]}, but on {title} they must be in {_UNITS[preset]}"
        raise ValueError(f"{name} {cause}; try {suited}")
    return name


def described(name: str) -> dict[str, Any]:
    """The arguments of `create_model` in the file, if name is that of a description."""
    return {"width": 1.0} | read_description(name).settings if _is_description(name) else {}


def may_classify(name: str) -> bool:
    """Whether name can mean a classifier where its family's network for LAS files would also do."""
    names = [own for own in list_models() if name in (own, own.partition(".")[0])]
    return _is_description(name) or {preset_of(own).labels for own in names} == {"clouds"}


def check_labels(name: str, gives: Labels, labels: Labels, title: str) -> None:
    if gives != labels:
        others = dict.fromkeys(own.partition(".")[0] for own in list_models() if preset_of(own).labels == labels)
        raise ValueError(f"{name} {_JOBS[gives]}, so it does not suit {title}; these families do: {', '.join(others)}")


def _is_description(name: str) -> bool:
    return name.lower().endswith(".json")
