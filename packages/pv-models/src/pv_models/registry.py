"""Build networks by name."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from difflib import get_close_matches
from typing import Any, NamedTuple

from pv_models.networks import (
    dgcnn,
    frustum,
    kpconv,
    minkunet,
    pids,
    pointcnn,
    pointnet,
    pointnet2,
    pvcnn,
    pvcnn2,
    rsnet,
    salsanext,
    sonet,
    spidercnn,
    spvcnn,
    unet3d,
)
from pv_models.networks.base import Network
from pv_models.networks.config import Config


class Family(NamedTuple):
    network: type[Network]
    presets: Mapping[str, Config]

    @property
    def config(self) -> type[Config]:
        return type(next(iter(self.presets.values())))


FAMILIES = {
    "pvcnn": Family(pvcnn.PVCNN, pvcnn.PRESETS),
    "pvcnn2": Family(pvcnn2.PVCNN2, pvcnn2.PRESETS),
    "frustum-pvcnn": Family(frustum.FrustumPVCNN, {"kitti": frustum.PVCNN_EFFICIENT}),
    "frustum-pointnet": Family(frustum.FrustumPointNet, {"kitti": frustum.POINTNET}),
    "frustum-pointnet2": Family(frustum.FrustumPointNet2, {"kitti": frustum.POINTNET2}),
    "pointnet2": Family(pointnet2.PointNet2, pointnet2.PRESETS),
    "pointnet": Family(pointnet.PointNet, pointnet.PRESETS),
    "dgcnn": Family(dgcnn.DGCNN, dgcnn.PRESETS),
    "pointcnn": Family(pointcnn.PointCNN, pointcnn.PRESETS),
    "spidercnn": Family(spidercnn.SpiderCNN, spidercnn.PRESETS),
    "rsnet": Family(rsnet.RSNet, rsnet.PRESETS),
    "unet3d": Family(unet3d.UNet3D, unet3d.PRESETS),
    "kpconv": Family(kpconv.KPNet, kpconv.PRESETS),
    "pids": Family(pids.PIDS, pids.PRESETS),
    "minkunet": Family(minkunet.MinkUNet, minkunet.PRESETS),
    "spvcnn": Family(spvcnn.SPVCNN, spvcnn.PRESETS),
    "salsanext": Family(salsanext.SalsaNext, salsanext.PRESETS),
    "sonet": Family(sonet.SONet, sonet.PRESETS),
}


def list_models() -> list[str]:
    return sorted(f"{name}.{preset}" for name, family in FAMILIES.items() for preset in family.presets)


def preset_of(name: str) -> Config:
    """The config of "family.preset"."""
    family, preset = name.split(".")
    return FAMILIES[family].presets[preset]


def create_model(name: str, *, width: float = 1.0, resolution: float = 1.0, **changes: Any) -> Network:
    """A new network with random weights.

    Args:
        name: "family.preset", from `list_models`.
        width: multiplies every hidden width, rounding down.
        resolution: multiplies every voxel resolution, rounding down.
        changes: fields of the family's config to replace, such as num_classes, in_channels or depth.

    Example:
        >>> sum(p.numel() for p in create_model("pvcnn.s3dis", width=0.25).parameters())
        166205
    """
    if name not in (names := list_models()):
        raise ValueError(f"there is no model named {name!r}; try {', '.join(get_close_matches(name, names) or names)}")
    if not (0 < width < math.inf and 0 < resolution < math.inf):
        raise ValueError(f"width and resolution must be positive, not {width} and {resolution}")
    network, preset = FAMILIES[name.partition(".")[0]].network, preset_of(name)
    known = [field.name for field in fields(preset)]
    if unknown := changes.keys() - set(known):
        raise TypeError(f"{name} has no setting {min(unknown)!r}; it has width, resolution, {', '.join(known)}")
    return network(replace(preset, **changes).scaled(width, resolution))


def family_of(model: Network) -> str:
    """The name of the family that the model, or the nearest class that it derives from, belongs to."""
    names = {family.network: name for name, family in FAMILIES.items()}
    for ancestor in type(model).__mro__:
        if ancestor in names:
            return names[ancestor]
    raise TypeError(f"expected a network from create_model or load_model, not {type(model).__name__}")
