import math

import torch
from torch import nn

from pv_ops.profiling import reports

from .ordered import CLASSES, Ordered, channels_last, offsets, scaled
from .search import furthest, gather, knn

ENCODER = {  # K, D, P, C
    "shapenet": [(8, 1, None, 256), (12, 2, 768, 256), (16, 2, 384, 512), (16, 6, 128, 1024)],
    "s3dis": [(8, 1, None, 256), (12, 2, 768, 512), (16, 2, 384, 768), (16, 4, 128, 1024)],
}
DECODER = {  # K, D, source, target
    "shapenet": [(16, 6, 3, 3), (16, 6, 3, 2), (12, 6, 2, 1), (8, 6, 1, 0), (8, 4, 0, 0)],
    "s3dis": [(16, 4, 3, 3), (16, 2, 3, 2), (12, 2, 2, 1), (8, 2, 1, 0)],
}


def dense(before, after, k=1, groups=1, elu=True):
    """On (B, C, M, K), across k of the last axis."""
    conv = nn.Conv2d(before, after, (1, k), groups=groups, bias=False)
    return nn.Sequential(conv, nn.ELU(inplace=True) if elu else nn.Identity(), nn.BatchNorm2d(after, eps=1e-3))


class PlainXConv(nn.Module):
    def __init__(self, before, after, k, dilation, lifted, multiplier):
        super().__init__()
        self.k, self.dilation, self.sizes, joined = k, dilation, [lifted, before], lifted + before
        self.lift = dense(3, lifted) + dense(lifted, lifted)
        self.transform = nn.ModuleList([dense(3, k * k, k), dense(k, k * k, k, k), dense(k, k * k, k, k, elu=False)])
        self.depthwise = nn.Conv2d(joined, multiplier * joined, (1, k), groups=joined, bias=False)
        self.pointwise = dense(multiplier * joined, after)

    def forward(self, pos, feat, query):
        """(B, Cout, M, 1) from feat (B, C, N, 1) or None."""
        index = knn(pos, query, self.k * self.dilation)[0][..., :: self.dilation]
        delta = offsets(pos, query, index)
        lifted = self.lift(delta)
        joined = lifted if feat is None else torch.cat([lifted, gather(feat.squeeze(3), index)], 1)
        return self.pointwise(self.depthwise(self.mix(delta, joined)))

    @reports("dynamic")
    def mix(self, delta, feat):
        matrix = self.transform[0](delta)
        for layer in self.transform[1:]:  # a matrix's columns are the channels
            matrix = layer(matrix.view(len(matrix), self.k, self.k, -1).permute(0, 2, 3, 1))
        matrix = matrix.view(len(matrix), self.k, self.k, -1).permute(0, 3, 1, 2)
        return (matrix @ feat.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    def arrange(self, state, name):
        """Ours has its filters in two parts, each by multiplier and then by channel."""

        def split(weight):
            parts = weight.flatten(1).unflatten(0, (sum(self.sizes), -1)).split(self.sizes)
            return [part for part in parts if len(part)]

        for number in 1, 2:
            key = f"{name}.transform.{number}.0.weight"
            state[key] = [state[key].view(self.k, self.k, self.k).permute(2, 0, 1)]
        key = f"{name}.depthwise.weight"
        state[key] = [part.permute(2, 1, 0) for part in split(state[key])]
        key = f"{name}.pointwise.0.weight"
        state[key] = [torch.cat([part.transpose(0, 1).flatten(0, 1) for part in split(state[key].transpose(0, 1))])]


class PlainPointCNN(Ordered):
    def __init__(self, preset, width=1.0, resolution=1.0):
        super().__init__()
        self.counts, self.steps = [count for _, _, count, _ in ENCODER[preset]], DECODER[preset]
        c = scaled(width, *(channels for *_, channels in ENCODER[preset]))
        self.colours = dense(3, c[0] // 2) if preset == "s3dis" else None
        first = (c[0] // 2, c[0] // 4) if self.colours else (0, c[0] // 2)
        self.encoder = nn.ModuleList([PlainXConv(first[0], c[0], *ENCODER[preset][0][:2], first[1], 4)])
        for (k, dilation, *_), before, after in zip(ENCODER[preset][1:], c, c[1:], strict=False):
            self.encoder.append(PlainXConv(before, after, k, dilation, before // 4, math.ceil(after / before)))
        self.place = dense(3, c[3] // 4) + dense(c[3] // 4, c[3] // 4)
        self.decoder, self.fuse, skips = nn.ModuleList(), nn.ModuleList(), [*c[:3], c[3] + c[3] // 4]
        for k, dilation, source, target in self.steps:
            before = c[source] if self.decoder else skips[source]
            self.decoder.append(PlainXConv(before, c[target], k, dilation, c[source] // 4, 1))
            self.fuse.append(dense(c[target] + skips[target], c[target]))
        self.head = dense(c[0], c[0]) + dense(c[0], c[0])
        self.head.extend([nn.Dropout(0.5), nn.Conv2d(c[0], CLASSES[preset], 1)])

    def forward(self, feat, category=None):
        pos, levels, skips = feat[:, :3], [], []
        feat = self.colours(feat[:, 3:6, :, None]) if self.colours else None
        for conv, count in zip(self.encoder, self.counts, strict=True):
            query = gather(pos, furthest(pos, min(count, pos.shape[2]))) if count else pos
            skips.append(feat := conv(pos, feat, query))
            levels.append(pos := query)
        skips[-1] = feat = torch.cat([self.place(pos[..., None]), feat], 1)
        for conv, fuse, (*_, source, target) in zip(self.decoder, self.fuse, self.steps, strict=True):
            feat = fuse(torch.cat([conv(levels[source], feat, levels[target]), skips[target]], 1))
        return self.head(feat).squeeze(3)

    def arrange(self, state):
        for name, layer in self.named_modules():
            if isinstance(layer, PlainXConv):
                layer.arrange(state, name)
        return [part for value in state.values() for part in (value if type(value) is list else [channels_last(value)])]
