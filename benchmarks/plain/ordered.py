"""What the twins of networks without released checkpoints share."""

from itertools import pairwise

import torch
from torch import nn

from pv_ops.profiling import reports

from .layers import Plain, one_hot, tile
from .search import gather

CLASSES = {"shapenet": 50, "s3dis": 13}


class Ordered(Plain):
    """A network whose layers come in the same order as ours."""

    def convert(self, state, model):
        pairs = zip(model.state_dict().items(), self.arrange(dict(state)), strict=True)
        return {key: tensor.reshape(ours.shape).contiguous() for (key, ours), tensor in pairs}

    def arrange(self, state):
        """The tensors in our order, each with its values in our order."""
        return map(channels_last, state.values())


def channels_last(tensor):
    """A weight (out, in, *kernel) as (*kernel, in, out)."""
    return tensor.movedim((1, 0), (-2, -1)) if tensor.dim() > 1 else tensor


def scaled(width, *channels):
    return [max(int(width * count), 1) for count in channels]


def mlp(*channels, conv=nn.Conv1d, norm=nn.BatchNorm1d, kernel=1, **options):
    layers = nn.Sequential()
    for before, after in pairwise(channels):
        layers.extend([conv(before, after, kernel, **options), norm(after), nn.ReLU(True)])
    return layers


def with_category(feat, category):
    return feat if category is None else torch.cat([feat, tile(one_hot(category, 16, feat), feat)], 1)


@reports("irregular")
def offsets(pos, query, index):
    """(B, 3, M, K): from each query to its neighbours."""
    return gather(pos, index) - query[..., None]
