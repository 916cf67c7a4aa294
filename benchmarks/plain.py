"""PVCNN as published, written straightforwardly in PyTorch: the baseline for tests and benchmarks.

Dense channels-first grids, stock layers, a tiled global feature. It shares no code with the packages,
and names its parameters as the authors' checkpoints do.
"""

import torch
import torch.nn.functional as F
from torch import nn


class SharedMLP(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(before, after, 1), nn.BatchNorm1d(after), nn.ReLU(True))

    def forward(self, feat, pos=None):
        return self.layers(feat)


class SqueezeExcite(nn.Module):
    def __init__(self, channels):
        super().__init__()
        down, up = nn.Linear(channels, channels // 8, False), nn.Linear(channels // 8, channels, False)
        self.fc = nn.Sequential(down, nn.ReLU(True), up, nn.Sigmoid())

    def forward(self, grid):
        return grid * self.fc(grid.mean((2, 3, 4)))[:, :, None, None, None]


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
        (clouds, channels, _), r = feat.shape, self.resolution
        # A float32 mean depends on the order of summing, which can move a point on a border to the next voxel.
        centred = pos.detach() - pos.detach().double().mean(2, keepdim=True).to(pos.dtype)
        if self.normalize:
            unit = centred / (2 * centred.norm(dim=1, keepdim=True).amax(2, keepdim=True)) + 0.5
        else:
            unit = (centred + 1) / 2
        q = (unit * r).clamp(0, r - 1)
        x, y, z = q.round().long().split(1, 1)
        cell = (x * r + y) * r + z

        count = feat.new_zeros(clouds, 1, r**3).scatter_add_(2, cell, torch.ones_like(feat[:, :1]))
        grid = feat.new_zeros(clouds, channels, r**3)
        grid.scatter_add_(2, cell.expand_as(feat), feat / count.gather(2, cell))
        grid = self.voxel_layers(grid.view(clouds, channels, r, r, r))

        if self.devoxelize == "nearest":
            out = grid.flatten(2).gather(2, cell.expand(-1, grid.shape[1], -1))
        else:
            where = (2 * q / max(r - 1, 1) - 1).flip(1).mT[:, None, None]
            out = F.grid_sample(grid, where.to(grid.dtype), align_corners=True).flatten(2)
        return out + self.point_features(feat)


class PlainPVCNN(nn.Module):
    """The network for "s3dis" or "shapenet"."""

    def __init__(self, preset, width=1.0, resolution=1.0):
        super().__init__()
        shapenet = preset == "shapenet"
        if shapenet:
            before, body = 6, [(64, 32), (128, 16), (128, 16), (512, 0), (2048, 0)]
        else:
            before, body = 9, [(64, 32), (64, 16), (64, 16), (128, 16), (1024, 0)]
        self.point_features, joined = nn.ModuleList(), 0
        for channels, r in body:
            after = int(width * channels)
            self.point_features.append(
                PlainPVConv(before, after, int(resolution * r), se=shapenet, normalize=not shapenet)
                if r
                else SharedMLP(before, after)
            )
            before, joined = after, joined + after

        c128, c256, c512 = (int(width * channels) for channels in (128, 256, 512))
        if shapenet:
            self.cloud_features = nn.Identity()
            head = [SharedMLP(16 + joined + before, c256), nn.Dropout(0.2), SharedMLP(c256, c256)]
            head += [nn.Dropout(0.2), SharedMLP(c256, c128), nn.Conv1d(c128, 50, 1)]
        else:
            sizes = (before, c256), (c256, c128)
            self.cloud_features = nn.Sequential(
                *(nn.Sequential(nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU(True)) for a, b in sizes)
            )
            head = [SharedMLP(joined + c128, c512), nn.Dropout(0.3), SharedMLP(c512, c256)]
            head += [nn.Dropout(0.3), nn.Conv1d(c256, 13, 1)]
        self.classifier = nn.Sequential(*head)

    def forward(self, feat, category=None):
        """Logits (B, classes, N) from feat (B, C, N), whose first three channels are the coordinates."""
        pos, points, parts = feat[:, :3], feat.shape[2], []
        feat = feat.to(self.classifier[-1].weight.dtype)  # positions keep their precision
        for layer in self.point_features:
            parts.append(feat := layer(feat, pos))
        if category is not None:
            parts.insert(0, F.one_hot(category, 16).to(feat)[:, :, None].expand(-1, -1, points))
        parts.append(self.cloud_features(feat.amax(2))[:, :, None].expand(-1, -1, points))
        return self.classifier(torch.cat(parts, 1))

    def flat(self, pos, feat, batch, category=None):
        """The same, called like our networks, on clouds of equal size."""
        return self(channels_first(torch.cat([pos, feat], 1), int(batch[-1]) + 1), category).mT.flatten(0, 1)


def unsettle(model):
    """Give every batch norm uneven parameters and statistics, as training would."""
    with torch.no_grad():
        for norm in model.modules():
            if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm3d):
                norm.weight.uniform_(0.5, 1.5)
                norm.bias.normal_(0, 0.3)
                norm.running_mean.normal_(0, 0.1)
                norm.running_var.uniform_(0.1, 1.0)
    return model


def channels_first(flat, clouds):
    """(B * N, C) as (B, C, N)."""
    return flat.unflatten(0, (clouds, -1)).mT.contiguous()
