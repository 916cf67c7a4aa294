"""MinkUNet's inference on spconv's layers, with the weights of ours. It computes nothing with the packages' code.

Each kernel map is built once and reused through its key. Batch norm is folded into the weights. The CPU build fuses
neither bias nor ReLU, so those work in place. It is right on one thread only.
"""

import spconv.pytorch as spconv
import torch
from torch import nn

NATIVE = {"bias": False, "algo": spconv.ConvAlgo.Native}


def folded(layer):
    """The weight and bias that do the work of a bias-free layer of ours and its batch norm."""
    norm = layer.norm
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    return (layer.weight * scale).detach(), (norm.bias - norm.running_mean * scale).detach()


class Conv(nn.Module):
    def __init__(self, layer, kind, key, **options):
        super().__init__()
        weight, self.bias = folded(layer)
        self.conv = kind(*weight.shape[1:], round(len(weight) ** (1 / 3)), indice_key=key, **NATIVE, **options)
        self.conv.weight.data = weight.permute(2, 0, 1).reshape(self.conv.weight.shape).contiguous()

    def forward(self, x):
        x = self.conv(x)
        x.features.add_(self.bias).relu_()
        return x


class Residual(nn.Module):
    def __init__(self, block, key):
        super().__init__()
        self.first, second = (Conv(layer, spconv.SubMConv3d, key) for layer in (block.first, block.second))
        self.shortcut, bias = (None, 0) if block.shortcut is None else folded(block.shortcut)
        self.second, self.bias = second.conv, second.bias + bias

    def forward(self, x):
        out = self.second(self.first(x))
        feat = out.features.add_(self.bias)
        (feat.add_(x.features) if self.shortcut is None else feat.addmm_(x.features, self.shortcut)).relu_()
        return out


def blocks(stage, level):
    return nn.Sequential(*(Residual(block, f"same{level}") for block in stage.blocks))


class SpconvMinkUNet(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.voxel, self.weight, self.bias = model.config.voxel, model.logits.weight, model.logits.bias
        self.stem = nn.Sequential(*(Conv(layer, spconv.SubMConv3d, "same0") for layer in model.stem))
        self.down, self.up, self.up_blocks = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for level, stage in enumerate(model.down):
            strided = Conv(stage.conv, spconv.SparseConv3d, f"down{level}", stride=2)
            self.down.append(nn.Sequential(strided, blocks(stage, level + 1)))
        for level, stage in zip(reversed(range(len(model.up))), model.up, strict=True):
            self.up.append(Conv(stage.conv, spconv.SparseInverseConv3d, f"down{level}"))
            self.up_blocks.append(blocks(stage, level))
        self.eval()

    def voxelize(self, pos, feat, batch):
        """The mean input of each voxel, and each point's voxel. Sorted voxels make spconv's gathers the fastest."""
        step, coords = 2 ** len(self.down), (pos * (1 / self.voxel)).round().long()
        coords -= coords.amin(0) // step * step  # spconv's grid starts at 0 and must hold whole coarsest voxels
        shape = (coords.amax(0) // step * step + step).tolist()
        keys = ((batch * shape[0] + coords[:, 0]) * shape[1] + coords[:, 1]) * shape[2] + coords[:, 2]
        keys, cell, counts = keys.unique(return_inverse=True, return_counts=True)
        member = torch.empty_like(keys).scatter_(0, cell, torch.arange(len(cell)))
        indices = torch.column_stack([batch, coords]).int().index_select(0, member)
        inputs = torch.cat([pos, feat], 1)
        sums = inputs.new_zeros(len(keys), inputs.shape[1]).index_add_(0, cell, inputs)
        return spconv.SparseConvTensor(sums / counts[:, None], indices, shape, int(batch[-1]) + 1), cell

    @torch.no_grad()
    def forward(self, pos, feat, batch):
        x, cell = self.voxelize(pos, feat, batch)
        x, skips = self.stem(x), []
        for stage in self.down:
            skips.append(x.features)
            x = stage(x)
        for conv, stage in zip(self.up, self.up_blocks, strict=True):
            x = conv(x)
            x = stage(x.replace_feature(torch.cat([x.features, skips.pop()], 1)))
        return torch.addmm(self.bias, x.features, self.weight).index_select(0, cell)
