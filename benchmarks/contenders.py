"""Each registered model, with real input and calibrated weights, and its plain twin if it has one."""

import torch
from torch import nn

from pv_models import create_model, optimize
from pv_models.profiling import calibrating

from .harness import once, pick
from .inputs import CLOUDS, calibrated_twins, published_batch, real_batch
from .plain import PLAIN, channels_first, flat

PUBLISHED = ["pvcnn.s3dis", "pvcnn.shapenet"]  # the models that every group measures, and holds to its targets
WIDTHS = pick([1.0, 0.5, 0.25], [0.125])


def standard_shape(name):
    """Clouds, and points in each."""
    clouds, points = pick(published_batch(name), (2, 1024 if name.startswith("pvcnn2") else 512))
    return 1 if name.startswith("unet3d") else clouds, points  # a batch of 96^3 grids takes a minute


def describe(name, width, shape=None):
    return f"{name}, width {width:g}, {{}} x {{:,}}".format(*shape or standard_shape(name))


def networks(name, width, resolution=1.0):
    """Ours and plain, or None. Each call gives new copies."""
    return once(_networks, name, width, resolution)


def arguments(model, name, shape=None):
    return real_batch(model, name, *shape or standard_shape(name))


def plain_arguments(pos, feat, batch, *category):
    """The same input as plain takes it, so that no change of layout is timed."""
    return channels_first(torch.cat([pos, feat], 1), int(batch[-1]) + 1), *category


def sides(name, width, shape=None):
    """A network and its arguments for "pv3d", not yet optimized, and for "plain" if there is one."""
    model, plain = networks(name, width)
    args = arguments(model, name, shape)
    return {"pv3d": (model, args)} | ({"plain": (plain, plain_arguments(*args))} if plain else {})


def inference(side, network, precision="float32"):
    """The network as each side runs it in inference."""
    return optimize(network, precision) if side == "pv3d" else network.eval()


def training_step(network, *args):
    """Forward and backward, with a loss that costs the same in either layout."""
    network.zero_grad()
    out = network(*args)
    out.square().mean().backward()
    return out.detach()


def first_step(network, *args):
    """Our layout of the logits, and the norm of the gradient. Without dropout, whose masks depend on the layout."""
    dropouts = nn.ModuleList(layer for layer in network.modules() if isinstance(layer, nn.Dropout)).eval()
    logits = flat(training_step(network, *args))
    dropouts.train()
    return logits, nn.utils.get_total_norm([parameter.grad for parameter in network.parameters()])


def has_twin(name):
    return name.partition(".")[0] in PLAIN and not name.endswith(".scan")


def _networks(name, width, resolution):
    if has_twin(name):
        clouds, points = standard_shape(name)
        shape = pick(clouds, CLOUDS), points  # statistics over two clouds would magnify rounding
        return calibrated_twins(name, width, resolution, () if name in PUBLISHED else shape)
    torch.manual_seed(0)
    model = create_model(name, width=width, resolution=resolution).eval()
    with calibrating(model):
        model(*arguments(model, name))
    return model, None
