import torch
from torch import nn

from .layers import Plain, PlainPVConv, SharedMLP, chain, classifier, fully_connected, one_hot, tile
from .pointnet import Abstraction, Propagation


class PlainPVCNN(Plain):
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

        if shapenet:
            self.cloud_features = nn.Identity()
            self.classifier = classifier(16 + joined + before, [256, 0.2, 256, 0.2, 128], 50, width)
        else:
            self.cloud_features = chain(fully_connected, before, [256, 128], width)
            self.classifier = classifier(joined + int(width * 128), [512, 0.3, 256, 0.3], 13, width)

    def forward(self, feat, category=None):
        """Logits (B, classes, N) from feat (B, C, N), whose first three channels are the coordinates."""
        pos, parts = feat[:, :3], []
        feat = feat.to(self.classifier[-1].weight.dtype)  # positions keep their precision
        for layer in self.point_features:
            parts.append(feat := layer(feat, pos))
        if category is not None:
            parts.insert(0, tile(one_hot(category, 16, feat), feat))
        parts.append(tile(self.cloud_features(feat.amax(2)), feat))
        return self.classifier(torch.cat(parts, 1))


class PlainPVCNN2(Plain):
    def __init__(self, preset, width=1.0, resolution=1.0):
        super().__init__()

        def convs(before, channels, count, r):
            after = int(width * channels)
            sizes = ([before] + [after] * count)[:count]
            return [PlainPVConv(size, after, int(resolution * r), se=after >= 8) for size in sizes], after

        self.sa_layers, self.fp_layers, before, skips = nn.ModuleList(), nn.ModuleList(), 9, [6]
        for conv, centres, ball in [
            ((32, 2, 32), 1024, (0.1, 32, (32, 64))),
            ((64, 3, 16), 256, (0.2, 32, (64, 128))),
            ((128, 3, 8), 64, (0.4, 32, (128, 256))),
            (None, 16, (0.8, 32, (256, 256, 512))),
        ]:
            layers, before = convs(before, *conv) if conv else ([], before)
            abstraction = Abstraction(before, centres, [ball], width)
            self.sa_layers.append(nn.Sequential(*layers, abstraction) if layers else abstraction)
            skips.append(before := abstraction.channels)
        skips.pop()
        for widths, conv in [
            ((256, 256), (256, 1, 8)),
            ((256, 256), (256, 1, 8)),
            ((256, 128), (128, 2, 16)),
            ((128, 128, 64), (64, 1, 32)),
        ]:
            propagation = Propagation(before + skips.pop(), widths, width)
            layers, before = convs(int(width * widths[-1]), *conv)
            self.fp_layers.append(nn.Sequential(propagation, *layers))
        self.classifier = classifier(before, [128, 0.5], 13, width)

    def forward(self, feat, category=None):
        pos, levels = feat[:, :3], []
        for stage in self.sa_layers:
            levels.append((feat if levels else feat[:, 3:], pos))
            *convs, abstraction = stage if isinstance(stage, nn.Sequential) else [stage]
            for conv in convs:
                feat = conv(feat, pos)
            feat, pos = abstraction(feat, pos)
        for propagation, *convs in self.fp_layers:
            centres, (skip, pos) = pos, levels.pop()
            feat = propagation(feat, centres, skip, pos)
            for conv in convs:
                feat = conv(feat, pos)
        return self.classifier(feat)
