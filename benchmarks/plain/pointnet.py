import torch
from torch import nn

from .layers import Plain, SharedMLP, chain, classifier, fully_connected, one_hot, tile
from .search import ball_query, furthest, gather, three_nearest


class Transformer(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.features = chain(SharedMLP, channels, [64, 128, 1024])
        self.tranformer = fully_connected(1024, 512) + fully_connected(512, 256)
        self.tranformer.append(nn.Linear(256, channels**2))

    def forward(self, feat):
        size = feat.shape[1]
        return (self.tranformer(self.features(feat).amax(2)).view(-1, size, size) + torch.eye(size).to(feat)) @ feat


class PlainPointNet(Plain):
    def __init__(self, preset, width=1.0, resolution=1.0, transforms=False):
        super().__init__()
        self.shapenet = preset == "shapenet"
        if self.shapenet:
            self.point_features = chain(SharedMLP, 3, sizes := [64, 128, 128, 512, 2048], width)
            for i in (0, 3) if transforms else ():
                layer = self.point_features[i]
                self.point_features[i] = nn.Sequential(Transformer(layer.layers[0].in_channels), layer)
            joined = 16 + sum(int(width * size) for size in [*sizes, 2048])
            self.classifier = classifier(joined, [256, 0.2, 256, 0.2, 128], 50, width)
        else:
            self.point_features = chain(SharedMLP, 9, [64, 64, 64, 128, 1024], width)
            self.cloud_features = chain(fully_connected, int(width * 1024), [256, 128], width)
            self.classifier = classifier(int(width * 1024) + int(width * 128), [512, 256, 0.3], 13, width)

    def forward(self, feat, category=None):
        if not self.shapenet:
            feat = self.point_features(feat)
            return self.classifier(torch.cat([feat, tile(self.cloud_features(feat.amax(2)), feat)], 1))
        feat = feat[:, :3]
        parts = [tile(one_hot(category, 16, feat), feat), *(feat := layer(feat) for layer in self.point_features)]
        return self.classifier(torch.cat([*parts, tile(feat.amax(2), feat)], 1))


class Abstraction(nn.Module):
    def __init__(self, before, centres, balls, width):
        super().__init__()
        self.centres, self.balls = centres, balls
        self.mlps = nn.ModuleList(SharedMLP(3 + before, *(int(width * c) for c in w), dims=2) for *_, w in balls)
        self.channels = sum(int(width * widths[-1]) for *_, widths in balls)

    def forward(self, feat, pos):
        centres, scales = gather(pos, furthest(pos, self.centres)), []
        for (radius, k, _), mlp in zip(self.balls, self.mlps, strict=True):
            index = ball_query(pos, centres, radius, k)
            grouped = torch.cat([gather(pos, index) - centres[..., None], gather(feat, index)], 1)
            scales.append(mlp(grouped).amax(3))
        return torch.cat(scales, 1), centres


class GlobalAbstraction(nn.Module):
    def __init__(self, before, widths, width):
        super().__init__()
        self.mlps = nn.ModuleList([SharedMLP(before + 3, *(int(width * c) for c in widths))])
        self.channels = int(width * widths[-1])

    def forward(self, feat, pos):
        return self.mlps[0](torch.cat([feat, pos], 1)).amax(2, keepdim=True), None


class Propagation(nn.Module):
    def __init__(self, before, widths, width):
        super().__init__()
        self.mlp = SharedMLP(before, *(int(width * c) for c in widths))

    def forward(self, coarse, centres, skip, pos):
        if centres is None:
            return self.mlp(torch.cat([tile(coarse[..., 0], skip), skip], 1))
        index, squares = three_nearest(centres, pos)
        weight = 1 / squares.clamp(1e-10, 1e10)
        weight /= weight.sum(2, keepdim=True)
        spread = sum(gather(coarse, index[..., k]) * weight[:, None, :, k] for k in range(3))
        return self.mlp(torch.cat([spread, skip], 1))


def abstractions(before, levels, whole, width):
    layers = nn.ModuleList()
    for centres, balls in levels:
        layers.append(Abstraction(before, centres, balls, width))
        before = layers[-1].channels
    return layers.append(GlobalAbstraction(before, whole, width))


class PlainPointNet2(Plain):
    """For "shapenet" and "shapenet_ssg", and the mask network of "kitti"."""

    def __init__(self, preset, width=1.0, resolution=1.0):
        super().__init__()
        self.preset, small = preset, [(32, 32, 64), (64, 64, 128), (64, 96, 128)]
        channels, whole, up = 3, (256, 512, 1024), [(256, 256), (256, 128), (128, 128, 128)]
        if preset == "shapenet_ssg":
            levels = [(512, [(0.2, 64, (64, 64, 128))]), (128, [(0.4, 64, (128, 128, 256))])]
        elif preset == "shapenet":
            levels = [(512, [*zip((0.1, 0.2, 0.4), (32, 64, 128), small, strict=True)])]
            levels += [(128, [(0.4, 64, (128, 128, 256)), (0.8, 128, (128, 196, 256))])]
        else:
            levels = [(128, [*zip((0.2, 0.4, 0.8), (32, 64, 128), small, strict=True)])]
            levels += [(32, [(0.4, 64, (64, 64, 128)), (0.8, 64, (128, 128, 256)), (1.6, 128, (128, 128, 256))])]
            channels, whole, up = 1, (128, 256, 1024), [(128, 128)] * 3
        self.sa_layers, self.fp_layers = abstractions(channels, levels, whole, width), nn.ModuleList()
        *skips, before = 3 + channels + 16 * (preset == "shapenet"), *(layer.channels for layer in self.sa_layers)
        before += 3 * (preset == "kitti")
        for widths in up:
            self.fp_layers.append(Propagation(before + skips.pop(), widths, width))
            before = int(width * widths[-1])
        rate, classes = (0.3, 2) if preset == "kitti" else (0.5, 50)
        self.classifier = classifier(before, [128, rate], classes, width)

    def forward(self, feat, category=None):
        first = torch.cat([feat, tile(one_hot(category, 16, feat), feat)], 1) if self.preset == "shapenet" else feat
        pos, feat, levels = feat[:, :3], feat[:, 3:], []
        for layer in self.sa_layers:
            levels.append((feat if levels else first, pos))
            feat, pos = layer(feat, pos)
        if self.preset == "kitti":
            feat = torch.cat([feat, one_hot(category, 3, feat)[..., None]], 1)
        for layer in self.fp_layers:
            centres, (skip, pos) = pos, levels.pop()
            feat = layer(feat, centres, skip, pos)
        return self.classifier(feat)
