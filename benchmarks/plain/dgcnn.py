import torch
from torch import nn

from pv_ops.profiling import reports

from .layers import classifier, one_hot, tile
from .ordered import CLASSES, Ordered, mlp, scaled
from .search import gather, knn


@reports("dynamic")
def edge_features(feat, neighbours):
    centre = feat[..., None].expand_as(neighbours)
    return torch.cat([centre, neighbours - centre], 1)


class PlainEdgeConv(nn.Module):
    def __init__(self, before, *widths):
        super().__init__()
        self.layers = mlp(2 * before, *widths, conv=nn.Conv2d, norm=nn.BatchNorm2d)

    def forward(self, feat, space):
        index, _ = knn(space.detach(), space.detach(), 20)
        return self.layers(edge_features(feat, gather(feat, index))).amax(3)


class PlainTransform(nn.Module):
    def __init__(self, width):
        super().__init__()
        c64, c128, c256, c512, c1024 = scaled(width, 64, 128, 256, 512, 1024)
        self.edge, self.point = PlainEdgeConv(3, c64, c128), mlp(c128, c1024)
        self.cloud = mlp(c1024, c512, c256).append(nn.Conv1d(c256, 9, 1))  # random, so that tests see it

    def forward(self, pos):
        change = self.cloud(self.point(self.edge(pos, pos)).amax(2, keepdim=True)).view(-1, 3, 3)
        return (change + torch.eye(3).to(change)).mT @ pos


class PlainDGCNN(Ordered):
    def __init__(self, preset, width=1.0, resolution=1.0):
        super().__init__()
        self.parts = preset == "shapenet"
        c64, c1024 = scaled(width, 64, 1024)
        if self.parts:
            self.transform = PlainTransform(width)
        sizes = (3 if self.parts else 9, c64, c64), (c64, c64, c64), (c64, c64)
        self.convs = nn.ModuleList(PlainEdgeConv(*channels) for channels in sizes)
        self.point = mlp(3 * c64, c1024)
        if self.parts:
            self.category = mlp(16, c64)
        steps = (256, 0.4, 256, 0.4, 128) if self.parts else (512, 256, 0.3)
        self.head = classifier(3 * c64 + c1024 + c64 * self.parts, steps, CLASSES[preset], width)

    def forward(self, feat, category=None):
        feat = self.transform(feat[:, :3]) if self.parts else feat
        space, outputs = feat[:, -3:], []
        for conv in self.convs:
            space = feat = conv(feat, space)
            outputs.append(feat)
        local = torch.cat(outputs, 1)
        clouds = [self.point(local).amax(2)]
        if self.parts:
            clouds.append(self.category(one_hot(category, 16, local)[:, :, None]).squeeze(2))
        return self.head(torch.cat([local, tile(torch.cat(clouds, 1), local)], 1))
