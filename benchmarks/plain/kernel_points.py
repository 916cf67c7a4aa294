"""KP-CNN, KP-FCNN and PIDS as published: flat points, padded tables, and every neighbour's features gathered.

A network is built around copies of our weights, as PIDS has no fixed sizes.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from pv_models.networks.pids import PIDS
from pv_ops.profiling import reports

SHADOW = 1e6  # where the point lies that pads the tables


@reports("irregular")
def subsample(pos, batch, cell):
    """The barycentres, their clouds, and each point's row among them."""
    coords = (pos / pos.new_tensor([cell])).floor().long()
    coords, key = coords - coords.amin(0), batch
    for column in coords.unbind(1):
        key = key * (int(column.max()) + 1) + column
    _, rows, counts = key.unique(return_inverse=True, return_counts=True)
    return mean(pos, rows, counts), batch.new_empty(len(counts)).scatter_(0, rows, batch), rows


def mean(values, rows, counts):
    sums = values.new_zeros(len(counts), values.shape[1], dtype=torch.float64).index_add(0, rows, values.double())
    return (sums / counts.clamp_min(1)[:, None]).to(values.dtype)


class Level:
    """Points, with a tree for each cloud."""

    def __init__(self, pos, batch, clouds):
        from pykdtree.kdtree import KDTree

        self.pos, self.batch, self.counts = pos, batch, batch.bincount(minlength=clouds)
        self.parts = [part.numpy() for part in pos.split(self.counts.tolist())]
        self.trees = [KDTree(part) if len(part) else None for part in self.parts]

    @reports("irregular")
    def search(self, other, radius, limit):
        """(M, limit): the nearest to each of the other level's points, padded with the row after the last."""
        tables, first = [], 0
        for tree, own, queries in zip(self.trees, self.parts, other.parts, strict=True):
            if tree:
                index = tree.query(queries, limit, distance_upper_bound=radius, sqr_dists=True)[1].reshape(-1, limit)
                tables.append(np.where(index < len(own), index.astype(np.int64) + first, len(self.pos)))
            first += len(own)
        return torch.from_numpy(np.concatenate(tables))


@reports("irregular")
def gather(values, index, padding=0.0):
    return F.pad(values, (0, 0, 0, 1), value=padding).index_select(0, index.flatten()).unflatten(0, index.shape)


def linear(weight, bias=None):
    layer = nn.Linear(*weight.shape, bias is not None, dtype=weight.dtype)
    layer.load_state_dict({"weight": weight.T} | ({} if bias is None else {"bias": bias}))
    return layer


def finish(ours, slope):
    """Batch norm, if our layer has one, and an activation unless slope is None."""
    layers = nn.Sequential()
    if ours.norm is not None:
        layers.append(nn.BatchNorm1d(ours.weight.shape[-1], dtype=ours.weight.dtype))
        layers[0].load_state_dict(ours.norm.state_dict())
    return layers if slope is None else layers.append(nn.LeakyReLU(slope, inplace=True))


def unary(ours, slope=None):
    return nn.Identity() if ours is None else nn.Sequential(linear(ours.weight, ours.bias), *finish(ours, slope))


class PlainKPConv(nn.Module):
    """Full, or depthwise with an optional gate."""

    def __init__(self, ours, slope):
        super().__init__()
        self.weight, self.points = nn.Parameter(ours.weight.detach().clone()), nn.Buffer(ours.points.clone())
        self.finish, self.gate = finish(ours, slope), None
        if getattr(ours, "gate", None) is not None:
            first, second = (linear(layer[:-1], layer[-1]) for layer in ours.gate)
            self.gate = nn.Sequential(first, nn.ReLU(), second, nn.Sigmoid())

    @reports("dynamic")
    def influence(self, pos, query, index, radius):
        """(M, K, H)."""
        offsets = gather(pos, index, SHADOW) - query[:, None]
        distance = torch.linalg.vector_norm(offsets[:, :, None] - radius * self.points, dim=3)
        return (1 - distance / (0.48 * radius)).clamp_min_(0).mT

    def forward(self, feat, pos, query, index, radius):
        influence = self.influence(pos, query, index, radius)
        sums = influence @ gather(feat, index)
        if self.gate:
            sums = sums * ((1 + self.gate(influence.mean(2))) / 2)[:, :, None]
        full = self.weight.dim() == 3
        return self.finish(sums.flatten(1) @ self.weight.flatten(0, 1) if full else (sums * self.weight).sum(1))


class PlainResidual(nn.Module):
    def __init__(self, ours, slope):
        super().__init__()
        self.narrow, self.conv = unary(ours.narrow, slope), PlainKPConv(ours.conv, slope)
        self.widen, self.shortcut, self.slope = unary(ours.widen), unary(ours.shortcut), slope

    def forward(self, feat, pos, query, index, radius):
        out = self.widen(self.conv(self.narrow(feat), pos, query, index, radius))
        shortcut = feat if query is pos else gather(feat, index).max(1).values
        return F.leaky_relu(out + self.shortcut(shortcut), self.slope)


class PlainOperator(nn.Module):
    def __init__(self, ours, slope):
        super().__init__()
        self.expand, self.conv, self.project = (
            unary(ours.expand, 0),
            PlainKPConv(ours.depthwise, 0),
            unary(ours.project),
        )

    def forward(self, feat, pos, query, index, radius):
        out = self.project(self.conv(self.expand(feat), pos, query, index, radius))
        return out + feat if query is pos and out.shape == feat.shape else out


class PlainPyramidal(nn.Module):
    """The twin of a published preset, called as ours is."""

    def __init__(self, ours):
        super().__init__()
        self.config, self.is_pids = ours.config, isinstance(ours, PIDS)
        block, slope = (PlainOperator, 0) if self.is_pids else (PlainResidual, self.config.slope)

        def blocks(parts):
            return nn.ModuleList(nn.ModuleList(block(layer, slope) for layer in part) for part in parts)

        self.stem, self.encoder = PlainKPConv(ours.stem, slope), blocks(ours.encoder)
        self.decoder = blocks(ours.decoder) if self.is_pids else nn.ModuleList(unary(d, slope) for d in ours.decoder)
        self.head = nn.Sequential(unary(ours.head, slope), nn.Dropout(self.config.dropout), unary(ours.logits))
        self.train(ours.training)

    def forward(self, pos, feat, batch):
        c, clouds, levels, tables = self.config, int(batch[-1]) + 1, [], []
        for depth in range(len(self.encoder)):
            pos, batch, rows = subsample(pos, batch, c.cell * 2**depth)
            levels.append(level := Level(pos, batch, clouds))
            radius = 2.5 * c.cell * 2**depth
            tables.append((pos, pos, level.search(level, radius, c.neighbours[depth]), radius))
            if depth == 0:
                cells, out = rows, torch.cat([torch.ones_like(pos[:, :1]), pos[:, 2:]][: 1 + c.height], 1)

        out, skips = self.stem(out, *tables[0]), []
        for depth, blocks in enumerate(self.encoder):
            for number, block in enumerate(blocks):
                if depth and number == 0:
                    skips.append(out)
                    fine, coarse, radius = levels[depth - 1], levels[depth], tables[depth - 1][3]
                    out = block(out, fine.pos, coarse.pos, fine.search(coarse, radius, c.neighbours[depth - 1]), radius)
                else:
                    out = block(out, *tables[depth])
        if not c.decoder:
            return self.head(mean(out, level.batch, level.counts))

        for depth, step in zip(reversed(range(len(skips))), self.decoder, strict=True):
            copied = gather(out, levels[depth + 1].search(levels[depth], None, 1))[:, 0]
            if self.is_pids:
                out = torch.cat([copied, skips.pop()], 1)
                for block in step:
                    out = block(out, *tables[depth])
            else:
                out = step(torch.cat([skips.pop(), copied], 1))
        return self.head(out)[cells]
