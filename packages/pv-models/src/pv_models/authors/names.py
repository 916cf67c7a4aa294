"""Where the authors' code keeps each of our layers' tensors."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from pv_models.layers import Dense, FeaturePropagation, PVConv, SetAbstraction, TNet
from pv_models.layers.dense import Affine
from pv_models.networks.base import Segmenter
from pv_models.networks.frustum import FrustumNetwork, Regressor
from pv_models.networks.pointnet import PointNet
from pv_models.networks.pointnet2 import Encoder, PointNet2
from pv_models.networks.pooled import Pooled
from pv_models.networks.pvcnn import PVCNN
from pv_models.networks.pvcnn2 import PVCNN2

State = dict[str, Tensor]
Places = Iterator[tuple[nn.Module, str]]  # one of our modules, and what precedes the names of its own tensors in theirs


def convert(state: State, model: nn.Module) -> State:
    """The authors' tensors under our names and in our layout. Raises ValueError if they are another network's."""
    left, names = dict(state), {module: f"{name}.".lstrip(".") for name, module in model.named_modules()}
    ours: State = {}

    def take(key: str) -> Tensor:
        if key not in left:
            raise ValueError(f"it has no tensor {key}")
        return left.pop(key)

    for layer, at in _places(model, ""):
        for key, _ in (*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)):
            tensor = take(at + key)
            if key == "weight" and isinstance(layer, Affine):  # theirs is (out, in, ...)
                tensor = tensor.flatten(1).T if isinstance(layer, Dense) else tensor.flatten(2).permute(2, 1, 0)
            ours[names[layer] + key] = tensor.clone(memory_format=torch.contiguous_format)
    if isinstance(model, FrustumNetwork):
        ours["templates"] = take("size_templates")[0]
    if left:
        raise ValueError(f"it has the extra tensor {next(iter(left))}")

    # We read the one-hot category with the other inputs that many points share.
    for network in model.modules():
        if isinstance(network, Pooled):  # they read it first
            weight = ours[f"{names[network]}head.0.weight"]
            weight.copy_(weight.roll(-network.config.categories, 0))
        elif isinstance(network, PointNet2) and network.category_stage:  # they read it last
            stage = cast(FeaturePropagation, network.up[network.category_stage])
            count = network.config.categories
            weight = ours[f"{names[stage]}mlp.0.weight"][stage.coarse_channels - count :]
            weight.copy_(weight.roll(count, 0))
    return ours


def _places(module: Any, at: str) -> Places:
    match module:
        case Dense():
            yield from _flat([module], f"{at}layers.")
        case PVConv():
            yield from _flat(module.voxel, f"{at}voxel_layers.")
            for i, layer in enumerate(module.gate or ()):
                yield layer, f"{at}voxel_layers.{3 * len(module.voxel)}.fc.{i}."
            yield from _places(module.point, f"{at}point_features.")
        case SetAbstraction():
            for i, mlp in enumerate(module.scales):
                yield from _flat(mlp, f"{at}mlps.{i}.layers.")
        case FeaturePropagation():
            yield from _flat(module.mlp, f"{at}mlp.layers.")
        case TNet():
            yield from _stages(module.point, f"{at}features.")
            yield from _flat([*module.cloud, module.matrix], f"{at}tranformer.")  # sic
        case Encoder():
            yield from _stages(module.down, at)
            yield from _flat(module.whole, f"{at}{len(module.down)}.mlps.0.layers.")
        case PointNet() | PVCNN():
            stages = [*(module.stem if isinstance(module, PointNet) else module.convs), *module.point]
            for stage, tnet in zip((0, -len(module.config.point)), getattr(module, "transforms", ()), strict=False):
                stages[stage] = [tnet, stages[stage]]
            if at and isinstance(module, PointNet):  # inside a frustum network
                yield from _stages(module.point, f"{at}cloud_features.")
                stages = list(module.stem)
            yield from _stages(stages, f"{at}point_features.")
            yield from _fully_connected(module.cloud, f"{at}cloud_features.")
        case PointNet2():
            yield from _places(module.encoder, f"{at}sa_layers.")
            yield from _stages(module.up, f"{at}fp_layers.")
        case PVCNN2():
            down = zip(module.down_convs, module.down, strict=True)
            yield from _stages(([*convs.children(), layer] for convs, layer in down), "sa_layers.")
            up = zip(module.up, module.up_convs, strict=True)
            yield from _stages(([layer, *convs.children()] for layer, convs in up), "fp_layers.")
        case FrustumNetwork():
            yield from _places(module.mask, "inst_seg_net.")
            yield from _regressor(module.centre, "center_reg_net.", "regression.")
            yield from _regressor(module.box, "box_est_net.", "classifier.")
        case _:
            raise ValueError(f"PVCNN's authors released no {type(module).__name__}")
    if isinstance(module, Segmenter):
        position = 0
        for layer, rate in zip(module.head, module.config.dropout, strict=True):
            yield from _places(layer, f"{at}classifier.{position}.")
            position += 2 if rate else 1
        yield module.logits, f"{at}classifier.{position}."


def _flat(layers: Any, at: str) -> Places:
    """Their list has a product, a norm and an activation for each layer."""
    for i, layer in enumerate(layers):
        yield layer, f"{at}{3 * i}."
        if layer.norm is not None:
            yield layer.norm, f"{at}{3 * i + 1}."


def _stages(stages: Iterable[Any], at: str) -> Places:
    """A stage is a module or a list. They number the modules of a stage only if it has several."""
    for i, stage in enumerate(stages):
        modules: Sequence[Any] = stage if isinstance(stage, list) else [stage]
        for j, module in enumerate(modules):
            yield from _places(module, f"{at}{i}.{j}." if len(modules) > 1 else f"{at}{i}.")


def _fully_connected(layers: Iterable[Dense], at: str) -> Places:
    for i, layer in enumerate(layers):
        yield from _flat([layer], f"{at}{i}.")


def _regressor(module: Regressor, at: str, head: str) -> Places:
    encoder = module.encoder
    yield from _places(encoder, f"{at}features.") if encoder.down else _stages(encoder.whole, f"{at}features.")
    yield from _fully_connected(module.head, at + head)
    yield module.out, f"{at}{head}{len(list(module.head))}."
