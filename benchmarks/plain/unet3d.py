from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

from .layers import voxelize
from .ordered import CLASSES, Ordered, mlp, scaled, with_category
from .search import gather

convolutions = partial(mlp, conv=nn.Conv3d, norm=nn.BatchNorm3d, kernel=3, padding=1)


class PlainUNet3D(Ordered):
    def __init__(self, preset, width=1.0, resolution=1.0):
        super().__init__()
        self.parts, self.resolution = preset == "shapenet", max(int(resolution * 96), 1)
        c32, *c = scaled(width, 32, 64, 128, 256, 512)
        self.stem = convolutions(6 if self.parts else 9, c32, c[0])
        self.down = nn.ModuleList(convolutions(c[i], c[i], c[i + 1]) for i in range(3))
        self.up = nn.ModuleList(nn.ConvTranspose3d(channels, channels, 2, 2) for channels in c[1:])
        self.decoder = nn.ModuleList(convolutions(c[i] + c[i + 1], c[i], c[i]) for i in range(3))
        self.logits = nn.Conv1d(c[0] + 16 * self.parts, CLASSES[preset], 1)

    def forward(self, feat, category=None):
        grid, cell, _ = voxelize(feat, feat[:, :3], self.resolution, normalize=not self.parts)
        grid, skips = self.stem(grid), []
        for layers in self.down:
            skips.append(grid)
            side = grid.shape[2]  # pooling refuses a grid that is smaller than its window
            grid = layers(F.max_pool3d(grid, min(side, 2), ceil_mode=True))
        for up, layers in zip(self.up[::-1], self.decoder[::-1], strict=True):
            side = skips[-1].shape[2]
            grid = layers(torch.cat([skips.pop(), up(grid)[..., :side, :side, :side]], 1))
        feat = gather(grid.flatten(2), cell[:, 0])
        return self.logits(with_category(feat, category))

    def arrange(self, state):
        for number in range(3):  # (in, out, *kernel), where ours is (in, kernel, out)
            state[f"up.{number}.weight"] = state[f"up.{number}.weight"].movedim(1, -1).flatten()
        return super().arrange(state)
