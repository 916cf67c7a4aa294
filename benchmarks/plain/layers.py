from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from pv_models.authors import convert


class Plain(nn.Module):
    """A network that takes (B, C, N), whose first three channels are the coordinates, and perhaps category (B,)."""

    def flat(self, pos, feat, batch, category=None):
        """The same, called like our networks, on clouds of equal size."""
        return flat(self(channels_first(torch.cat([pos, feat], 1), int(batch[-1]) + 1), category))

    def convert(self, state, model):
        """Tensors named and shaped as in this network's state, as `model` names and shapes them."""
        return convert(state, model)


class SharedMLP(nn.Module):
    def __init__(self, before, *widths, dims=1):
        super().__init__()
        conv, norm = (nn.Conv1d, nn.BatchNorm1d) if dims == 1 else (nn.Conv2d, nn.BatchNorm2d)
        self.layers = nn.Sequential()
        for a, b in pairwise([before, *widths]):
            self.layers += nn.Sequential(conv(a, b, 1), norm(b), nn.ReLU(True))

    def forward(self, feat, pos=None):
        return self.layers(feat)


class SqueezeExcite(nn.Module):
    def __init__(self, channels):
        super().__init__()
        down, up = nn.Linear(channels, channels // 8, False), nn.Linear(channels // 8, channels, False)
        self.fc = nn.Sequential(down, nn.ReLU(True), up, nn.Sigmoid())

    def forward(self, grid):
        return grid * self.fc(grid.mean((2, 3, 4)))[:, :, None, None, None]


def voxelize(feat, pos, r, normalize):
    """The mean of feat in each voxel (B, C, R, R, R), each point's voxel (B, 1, N), and its place (B, 3, N)."""
    clouds, channels, _ = feat.shape
    # A float32 mean depends on the order of summing, which can move a point on a border to the next voxel.
    centred = pos.detach() - pos.detach().double().mean(2, keepdim=True).to(pos.dtype)
    if normalize:
        unit = centred / (2 * centred.norm(dim=1, keepdim=True).amax(2, keepdim=True)) + 0.5
    else:
        unit = (centred + 1) / 2
    q = (unit * r).clamp(0, r - 1)
    x, y, z = q.round().long().split(1, 1)
    cell = (x * r + y) * r + z

    count = feat.new_zeros(clouds, 1, r**3).scatter_add_(2, cell, torch.ones_like(feat[:, :1]))
    grid = feat.new_zeros(clouds, channels, r**3)
    grid.scatter_add_(2, cell.expand_as(feat), feat / count.gather(2, cell))
    return grid.view(clouds, channels, r, r, r), cell, q


class PlainPVConv(nn.Module):
    def __init__(
        self,
        before,
        after,
        resolution,
        se=False,
        normalize=True,
        depth=2,
        kernel_size=3,
        devoxelize="trilinear",
    ):
        super().__init__()
        self.resolution, self.normalize, self.devoxelize = resolution, normalize, devoxelize
        self.voxel_layers = nn.Sequential()
        for channels in [before] + [after] * (depth - 1):
            conv = nn.Conv3d(channels, after, kernel_size, padding=kernel_size // 2)
            self.voxel_layers += nn.Sequential(conv, nn.BatchNorm3d(after, eps=1e-4), nn.LeakyReLU(0.1, True))
        if se:
            self.voxel_layers.append(SqueezeExcite(after))
        self.point_features = SharedMLP(before, after)

    def forward(self, feat, pos):
        """feat (B, C, N), pos (B, 3, N)."""
        r = self.resolution
        grid, cell, q = voxelize(feat, pos, r, self.normalize)
        grid = self.voxel_layers(grid)

        if self.devoxelize == "nearest":
            out = grid.flatten(2).gather(2, cell.expand(-1, grid.shape[1], -1))
        else:
            where = (2 * q / max(r - 1, 1) - 1).flip(1).mT[:, None, None]
            out = F.grid_sample(grid, where.to(grid.dtype), align_corners=True).flatten(2)
        return out + self.point_features(feat)


def fully_connected(before, after):
    return nn.Sequential(nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU(True))


def chain(layer, before, widths, width=1.0):
    return nn.Sequential(*(layer(a, b) for a, b in pairwise([before, *(int(width * size) for size in widths)])))


def classifier(before, steps, classes, width):
    """A step below 1 is a rate of dropout, and any other a width."""
    layers = nn.Sequential()
    for step in steps:
        layers.append(nn.Dropout(step) if step < 1 else SharedMLP(before, before := int(width * step)))
    return layers.append(nn.Conv1d(before, classes, 1))


def one_hot(category, count, like):
    return F.one_hot(category, count).to(like)


def tile(cloud, like):
    """cloud (B, C), for each point of `like`."""
    return cloud[:, :, None].expand(-1, -1, like.shape[2])


def unsettle(model):
    """Give every batch norm uneven parameters and statistics, as training would."""
    with torch.no_grad():
        for norm in model.modules():
            if isinstance(norm, nn.modules.batchnorm._BatchNorm):
                norm.weight.uniform_(0.5, 1.5)
                norm.bias.normal_(0, 0.3)
                norm.running_mean.normal_(0, 0.1)
                norm.running_var.uniform_(0.1, 1.0)
    return model


def channels_first(flat, clouds):
    """(B * N, C) as (B, C, N)."""
    return flat.unflatten(0, (clouds, -1)).mT.contiguous()


def flat(out):
    """Logits (B, C, N) as (B * N, C), also at the start of a frustum network's tuple. Ours stay as they are."""
    if isinstance(out, tuple):
        return flat(out[0]), *out[1:]
    return out.mT.flatten(0, 1) if out.dim() == 3 else out
