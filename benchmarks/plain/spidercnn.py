import torch
from torch import nn

from pv_ops.profiling import reports

from .layers import classifier, one_hot, tile
from .ordered import CLASSES, Ordered, mlp, offsets, scaled
from .search import gather, knn


@reports("dynamic")
def monomials(delta):
    """(B, 19, N, K) from (B, 3, N, K)."""
    x, y, z = delta.unbind(1)
    squares = xx, xy, xz, yy, yz, zz = x * x, x * y, x * z, y * y, y * z, z * z
    cubes = xx * x, xx * y, xx * z, xy * y, xy * z, xz * z, yy * y, yy * z, yz * z, zz * z
    return torch.stack([x, y, z, *squares, *cubes], 1)


class PlainSpiderConv(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.taylor = nn.Conv2d(19, 3, 1)
        self.layers = mlp(3 * before, after, conv=nn.Conv2d, norm=nn.BatchNorm2d, kernel=(1, 16))

    def forward(self, feat, index, terms):
        return self.layers(self.weigh(gather(feat, index), terms)).squeeze(3)

    @reports("dynamic")
    def weigh(self, neighbours, terms):
        return (self.taylor(terms)[:, :, None] * neighbours[:, None]).flatten(1, 2)


class PlainSpiderCNN(Ordered):
    def __init__(self, preset, width=1.0, resolution=1.0):
        super().__init__()
        widths = scaled(width, 32, 64, 128, 256)
        self.convs = nn.ModuleList(map(PlainSpiderConv, [6, *widths], widths))
        self.head = classifier(3 * sum(widths) + 16, (256, 0.2, 256, 0.2, 128), CLASSES[preset], width)

    def forward(self, feat, category=None):
        pos = feat[:, :3]
        index, _ = knn(pos, pos, 16)
        terms = monomials(offsets(pos, pos, index))
        local = torch.cat([feat := conv(feat, index, terms) for conv in self.convs], 1)
        cloud = torch.cat([local.topk(2).values.flatten(1), one_hot(category, 16, local)], 1)
        return self.head(torch.cat([local, tile(cloud, local)], 1))

    def arrange(self, state):
        # Ours keeps the polynomials in an nn.Linear, whose layout is this one's.
        return super().arrange({key: value.flatten() if "taylor" in key else value for key, value in state.items()})
