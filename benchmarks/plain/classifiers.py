"""The classifiers of PointNet and DGCNN, which give (B, classes)."""

from itertools import pairwise

import torch
from torch import nn

from .dgcnn import edge_features
from .layers import fully_connected
from .ordered import Ordered, mlp, scaled
from .pointnet import Transformer
from .search import gather, knn

CLASSES = 40


def head(channels, dropout):
    layers = nn.Sequential()
    for before, after in pairwise(channels):
        layers += fully_connected(before, after).append(nn.Dropout(dropout))
    return layers.append(nn.Linear(channels[-1], CLASSES))


def leaky(product, norm):
    return nn.Sequential(product, norm(len(product.weight)), nn.LeakyReLU(0.2, True))


class PlainPointNetClassifier(Ordered):
    def __init__(self, preset, width=1.0, resolution=1.0):
        super().__init__()
        c64, c128, c256, c512, c1024 = scaled(width, 64, 128, 256, 512, 1024)
        self.stem = mlp(3, c64, c64)
        self.turn_points, self.turn_features = Transformer(3), Transformer(c64)  # random, so that tests see them
        self.point = mlp(c64, c64, c128, c1024)
        self.head = head([c1024, c512, c256], 0.3)

    def forward(self, feat, category=None):
        return self.head(self.point(self.turn_features(self.stem(self.turn_points(feat[:, :3])))).amax(2))


class PlainDGCNNClassifier(Ordered):
    def __init__(self, preset, width=1.0, resolution=1.0):
        super().__init__()
        widths, (c256, c512, c1024) = scaled(width, 64, 64, 128, 256), scaled(width, 256, 512, 1024)
        self.convs = nn.ModuleList(
            leaky(nn.Conv2d(2 * before, after, 1, bias=False), nn.BatchNorm2d)
            for before, after in pairwise([3, *widths])
        )
        self.point = leaky(nn.Conv1d(sum(widths), c1024, 1, bias=False), nn.BatchNorm1d)
        self.head = nn.Sequential(
            leaky(nn.Linear(2 * c1024, c512, bias=False), nn.BatchNorm1d),
            nn.Dropout(0.5),
            leaky(nn.Linear(c512, c256), nn.BatchNorm1d),
            nn.Dropout(0.5),
            nn.Linear(c256, CLASSES),
        )

    def forward(self, feat, category=None):
        feat, outputs = feat[:, :3], []
        for conv in self.convs:
            index, _ = knn(feat.detach(), feat.detach(), 20)
            outputs.append(feat := conv(edge_features(feat, gather(feat, index))).amax(3))
        feat = self.point(torch.cat(outputs, 1))
        return self.head(torch.cat([feat.amax(2), feat.mean(2)], 1))
