import torch
import torch.nn.functional as F
from torch import nn

from .layers import Plain, PlainPVConv, SharedMLP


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
