"""The networks to choose from for LAS files. Each space holds its family's `scan` preset.

Besides widths and depths they vary the size of cells and voxels, on which latency depends most.
"""

from typing import Any

from pv_nas.space import Choices
from pv_nas.workloads.base import Description, NetworkSpace

Decisions = dict[str, tuple[tuple[Any, ...], Any]]  # the values of each, and the preset's among them

_STRIDES = 2, 1, 2, 2
_NARROW, _WIDE = (16, 24, 32, 48), (16, 32, 48, 64, 96)


def _stage(name: str, **decisions: tuple[tuple[Any, ...], Any]) -> Decisions:
    return {f"{name}_{key}": decision for key, decision in decisions.items()}


def _of(choices: Choices, name: str) -> dict[str, Any]:
    return {key.removeprefix(f"{name}_"): value for key, value in choices.items() if key.startswith(f"{name}_")}


def _operators(name: str, kernel: int, expansion: int, depth: int, width: int, *, deep: bool) -> Decisions:
    return _stage(
        name,
        kernel=((5, 7, 13), kernel),
        expansion=((1, 2, 3) if deep else (1, 2), expansion),
        depth=((1, 2, 3) if deep else (1,), depth),
        width=(_WIDE if deep else _NARROW, width),
        order=((1, 2), 1),
    )


def _pids(c: Choices) -> Description:
    return {
        "family": "pids",
        "cell": 1 / c["grid"],
        "neighbours": [c["neighbours"]],
        "point": [c["point"]],
        "stem": c["stem"],
        "stages": [_of(c, f"down{n}") | {"stride": stride} for n, stride in enumerate(_STRIDES, 1)],
        "decoder": [_of(c, f"up{n}") for n in (1, 2, 3)],
        "head": c["head"],
    }


def _pvcnn(c: Choices) -> Description:
    return {
        "family": "pvcnn",
        "convs": [[c[f"conv{n}_width"], c[f"conv{n}_resolution"]] for n in (1, 2, 3)],
        "se": c["se"],
        "point": [c["point"]],
        "cloud": [c["cloud"]],
        "head": [c["head1"], c["head2"]],
    }


def _spvcnn(c: Choices) -> Description:
    stages = {way: [[c[f"{way}{n}_width"], c[f"{way}{n}_depth"]] for n in (1, 2, 3)] for way in ("down", "up")}
    return {"family": "spvcnn", "voxel": 1 / c["grid"], "stem": [c["stem"]], **stages}


_PIDS: Decisions = {
    "grid": ((16, 24, 32), 32),  # cells along a block's side
    "neighbours": ((12, 20), 20),
    "point": ((8, 16, 32), 16),
    "stem": ((16, 32, 48), 32),
    **_operators("down1", 13, 1, 1, 32, deep=False),
    **_operators("down2", 13, 2, 1, 32, deep=False),
    **_operators("down3", 13, 2, 2, 48, deep=True),
    **_operators("down4", 13, 2, 2, 64, deep=True),
    **_operators("up1", 7, 1, 1, 48, deep=False),
    **_operators("up2", 7, 1, 1, 32, deep=False),
    **_operators("up3", 7, 1, 1, 32, deep=False),
    "head": ((16, 32, 64), 32),
}
_PVCNN: Decisions = {
    **_stage("conv1", width=((8, 16, 32), 16), resolution=((16, 32, 64), 64)),
    **_stage("conv2", width=(_NARROW, 16), resolution=((8, 16, 32), 32)),
    **_stage("conv3", width=(_WIDE, 32), resolution=((8, 16, 32), 16)),
    "se": ((False, True), False),
    "point": (_WIDE, 32),
    "cloud": ((16, 32, 64), 16),
    "head1": (_WIDE, 48),
    "head2": (_NARROW, 32),
}
_SPVCNN: Decisions = {
    "grid": ((16, 24, 32), 24),
    "stem": ((8, 16, 32), 16),
    **{
        key: decision
        for name in ("down1", "down2", "down3", "up1", "up2", "up3")
        for key, decision in _stage(name, width=((8, 16, 32, 48, 64), 32), depth=((1, 2), 1)).items()
    },
}

SPACES = {
    family: NetworkSpace(
        {name: values for name, (values, _) in decisions.items()},
        describe,
        [{name: preset for name, (_, preset) in decisions.items()}],
    )
    for family, decisions, describe in [("pids", _PIDS, _pids), ("pvcnn", _PVCNN, _pvcnn), ("spvcnn", _SPVCNN, _spvcnn)]
}
