import numpy as np
import torch
from torch import nn

from pv_ops.profiling import reports

from .classifiers import head
from .ordered import Ordered, mlp, scaled
from .search import gather, knn

SIDE = 8


def start():
    """(3, 64): a Fibonacci spiral at radii that fill the ball, sorted by x into rows, and each row by y."""
    i = np.arange(SIDE**2) + 0.5
    polar, turn = np.arccos(1 - 2 * i / SIDE**2), np.pi * (1 + np.sqrt(5)) * i
    nodes = np.cbrt(np.sqrt(2) * i % 1) * [np.sin(polar) * np.cos(turn), np.sin(polar) * np.sin(turn), np.cos(polar)]
    row = nodes[0].argsort().argsort() // SIDE
    return torch.from_numpy(nodes[:, np.lexsort((nodes[1], row))])


def means(pos, node):
    """The mean (B, 3, 64) of the points (B, 3, N) of each node (B, N), and whether it has any (B, 1, 64)."""
    counts = pos.new_zeros(len(pos), 1, SIDE**2).scatter_add_(2, node[:, None], torch.ones_like(pos[:, :1]))
    sums = pos.new_zeros(len(pos), 3, SIDE**2).scatter_add_(2, node[:, None].expand_as(pos), pos)
    return sums / counts.clamp_min(1), counts > 0


@reports("irregular")
@torch.no_grad()
def self_organise(pos):
    """(B, 3, 64). Float32 sums would now and then move a point to another node, and so lead to another map."""
    wide = pos.double()
    nodes = start().to(wide).repeat(len(pos), 1, 1)
    grid = wide.new_tensor([divmod(node, SIDE) for node in range(SIDE**2)])
    apart = (grid[:, None] - grid).square().sum(2)
    for step in [0] * 20 + list(range(60)):
        rate, sigma = 0.5 / (1 + 2 * step / 60), 0.4 / (1 + 2 * step / 60)
        mean, filled = means(wide, knn(nodes.to(pos), pos, 1)[0][..., 0])
        weight = torch.exp(-apart / (2 * torch.pi * sigma**2)) * filled.mT
        nodes = nodes + rate * ((mean[..., None] - nodes[:, :, None]) * weight[:, None]).sum(2)
    return nodes.to(pos)


class PlainSONet(Ordered):
    def __init__(self, preset, width=1.0, resolution=1.0):
        super().__init__()
        c64, c128, c256, c384, c512, c768, c1024 = scaled(width, 64, 128, 256, 384, 512, 768, 1024)
        self.first, self.deeper, self.join = mlp(3, c64), mlp(c64, c128, c256), nn.Conv1d(c64 + c256, c384, 1)
        self.edge = mlp(3 + c384, c512, c512, conv=nn.Conv2d, norm=nn.BatchNorm2d)
        self.node = mlp(3 + c512, c768).append(nn.Conv1d(c768, c1024, 1))
        self.head = head([c1024, c512, c256], 0.7)

    def forward(self, feat, category=None):
        nodes = self_organise(pos := feat[:, :3].detach())
        node, stacked = knn(nodes, pos, 3)[0].mT.flatten(1), pos.repeat(1, 1, 3)
        centres, filled = means(stacked, node)
        centres = centres.where(filled, nodes)

        first = self.first(stacked - gather(centres, node))
        feat = self.join(torch.cat([first, self.deeper(first)], 1))
        blank = feat.new_zeros(*feat.shape[:2], SIDE**2)
        feat = blank.scatter_reduce(2, node[:, None].expand_as(feat), feat, "amax", include_self=False)

        index, _ = knn(nodes, nodes, 9)
        around = gather(centres, index)
        middle = around.mean(3)
        feat = self.edge(torch.cat([around - middle[..., None], gather(feat, index)], 1)).amax(3)
        return self.head(self.node(torch.cat([middle, feat], 1)).amax(2))
