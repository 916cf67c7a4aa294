"""Choose a network for some data, from what a user calls it."""

from difflib import get_close_matches

from pv_models.registry import FAMILIES, list_models

_JOBS = {"points": "labels points", "boxes": "finds boxes in KITTI's frustums"}


def labels_of(family: str) -> str:
    """What a family's networks give: "points" or "boxes"."""
    return "boxes" if family.startswith("frustum-") else "points"


def made_for(model: str) -> str:
    """The data of "family.preset", such as "shapenet" for "pointnet2.shapenet_ssg"."""
    return model.partition(".")[2].partition("_")[0]


def choose_model(name: str, preset: str, labels: str, title: str) -> str:
    """The "family.preset" that name means on the data called title. A family means this preset, or else its first."""
    if name in FAMILIES:
        name += "." + (preset if preset in FAMILIES[name].presets else next(iter(FAMILIES[name].presets)))
    if name not in (names := list_models()):
        near = get_close_matches(name, [*FAMILIES, *names]) or names
        raise ValueError(f"there is no model named {name!r}; try {', '.join(near)}")
    check_labels(name.partition(".")[0], labels, title)
    return name


def check_labels(family: str, labels: str, title: str) -> None:
    if labels_of(family) != labels:
        others = ", ".join(other for other in FAMILIES if labels_of(other) == labels)
        raise ValueError(f"{family} {_JOBS[labels_of(family)]}, so it does not suit {title}; these do: {others}")
