"""Frustum networks. They pick the object's points evenly, as ours do, so that answers can be compared."""

import torch
from torch import nn

from pv_models.networks.boxes import TEMPLATES

from .layers import Plain, PlainPVConv, SharedMLP, chain, classifier, fully_connected, one_hot, tile
from .pointnet import PlainPointNet2, abstractions
from .search import gather


class Mask(nn.Module):
    def __init__(self, voxels, width, resolution):
        super().__init__()
        c64, c128, c1024 = (int(width * channels) for channels in (64, 128, 1024))
        if voxels:
            sizes = (4, c64, 16), (c64, c64, 16), (c64, c64, 12), (c64, c128, 12)
            convs = (PlainPVConv(before, after, int(resolution * r)) for before, after, r in sizes)
            self.point_features, self.cloud_features = nn.Sequential(*convs, SharedMLP(c128, c1024)), nn.Identity()
        else:
            self.point_features = chain(SharedMLP, 4, [64, 64, 64], width)
            self.cloud_features = chain(SharedMLP, c64, [128, 1024], width)
        self.classifier = classifier(3 + (c1024 if voxels else c64) + c1024, [512, 256, 128, 128, 0.5], 2, width)

    def forward(self, feat, category):
        pos = feat[:, :3]
        for layer in self.point_features:
            feat = layer(feat, pos)
        cloud = self.cloud_features(feat).amax(2)
        return self.classifier(torch.cat([tile(one_hot(category, 3, feat), feat), feat, tile(cloud, feat)], 1))


class Regressor(nn.Module):
    def __init__(self, features, channels, name, widths, outputs, width):
        super().__init__()
        head = chain(fully_connected, int(width * channels) + 3, widths, width)
        self.features, self.name = features, name
        self.add_module(name, head.append(nn.Linear(int(width * widths[-1]), outputs)))

    def forward(self, pos, category):
        if isinstance(self.features, nn.Sequential):
            feat = self.features(pos)
        else:
            feat = pos[:, :0]
            for layer in self.features:
                feat, pos = layer(feat, pos)
        return getattr(self, self.name)(torch.cat([feat.amax(2), one_hot(category, 3, feat)], 1))


class PlainFrustum(Plain):
    """Gives the fields of our `Estimate`, with the mask's logits as (B, 2, N)."""

    def __init__(self, family, preset, width=1.0, resolution=1.0):
        super().__init__()
        if family == "pointnet2":
            self.inst_seg_net = PlainPointNet2("kitti", width)
            levels = [(128, [(0.2, 64, (64, 64, 128))]), (32, [(0.4, 64, (128, 128, 256))])]
            box = abstractions(0, levels, (256, 256, 512), width)
        else:
            self.inst_seg_net = Mask(family == "pvcnn", width, resolution)
            box = chain(SharedMLP, 3, [128, 128, 256, 512], width)
        centre = chain(SharedMLP, 3, [128, 128, 256], width)
        self.center_reg_net = Regressor(centre, 256, "regression", [256, 128], 3, width)
        self.box_est_net = Regressor(box, 512, "classifier", [512, 256], 59, width)
        self.register_buffer("size_templates", torch.tensor([[*TEMPLATES.values()]]))

    def forward(self, feat, category):
        logits = self.inst_seg_net(feat, category)
        pos, mask = feat[:, :3], logits[:, 1] > logits[:, 0]
        count, slot = mask.sum(1, keepdim=True), torch.arange(512, device=pos.device)
        mean = (pos * mask[:, None]).sum(2) / count.clamp_min(1)
        rank = torch.where(count > 512, slot * count // 512, slot % count.clamp_min(1))
        index = mask.int().argsort(dim=1, descending=True, stable=True).gather(1, rank)
        pos = (gather(pos, index) - mean[..., None]) * (count > 0)[..., None]
        shift = self.center_reg_net(pos, category)
        offset, *others, residuals = self.box_est_net(pos - shift[..., None], category).split([3, 12, 12, 8, 24], 1)
        return logits, mean + shift, mean + shift + offset, *others, residuals.view(-1, 8, 3), self.size_templates[0]
