"""SO-Net's classifier (Li, Chen and Lee, 2018): features of points, then of a map's nodes, then of the cloud."""

from dataclasses import dataclass

import torch
from torch import Tensor

import pv_ops
from pv_models.layers import MLP, Dense, Geometry
from pv_models.layers.neighbours import nearest, take
from pv_models.layers.pieces import pool_in_pieces
from pv_models.layers.som import fit_map, spread
from pv_models.networks.base import Segmenter
from pv_models.networks.config import HeadConfig, Labels
from pv_models.sizes import Width

MAX_SIDE, MAX_NEIGHBOURS = 16, 32  # no weight grows with these


@dataclass(frozen=True, kw_only=True)
class SONetConfig(HeadConfig):
    side: int = 8  # of the square map
    k: int = 3  # nodes that each point belongs to
    node_k: int = 9  # nodes in the neighbourhood of each
    # The last layers of `point` and `node` are linear. That of `point` reads the first layer's output too.
    point: tuple[Width, ...] = (64, 128, 256, 384)
    edge: tuple[Width, ...] = (512, 512)
    node: tuple[Width, ...] = (768, 1024)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.side <= MAX_SIDE:
            raise ValueError(f"side must be 1 to {MAX_SIDE}, not {self.side:,}")
        if not all(0 < count <= min(self.side**2, MAX_NEIGHBOURS) for count in (self.k, self.node_k)):
            raise ValueError(f"k and node_k must be 1 to {MAX_NEIGHBOURS}, and at most the map's {self.side**2} nodes")
        if len(self.point) < 2 or not (self.edge and self.node):
            raise ValueError("point needs at least two layers, and edge and node one")

    @property
    def labels(self) -> Labels:
        return "clouds"


PRESETS = {"modelnet40": SONetConfig(in_channels=0, num_classes=40, head=(512, 256), dropout=(0.7, 0.7))}


class SONet(Segmenter[SONetConfig]):
    def __init__(self, config: SONetConfig) -> None:
        super().__init__(c := config)
        self.point = MLP(3 + c.in_channels, c.point[:-1])
        self.point_out = Dense(c.point[0] + c.point[-2], c.point[-1], last=True)
        self.edge = MLP(3 + c.point[-1], c.edge)
        self.node = MLP(3 + c.edge[-1], c.node[:-1])
        self.node_out = Dense(self.node.out_channels, c.node[-1], last=True)
        self.add_head(c.node[-1] + c.categories)

    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Tensor:
        nodes = fit_map(geometry, spread(self.config.side))
        centres, described = self._describe_nodes(geometry, feat, nodes)
        centres, described = self._describe_neighbourhoods(nodes, centres, described)
        described = self.node_out(self.node(torch.cat([centres.to(described), described], 1)))
        cloud = pv_ops.segment_max(described, nodes.offsets, check=False)
        return self.classify(self.with_category(cloud, category)).to(feat.dtype)

    def _describe_nodes(self, geometry: Geometry, feat: Tensor, nodes: Geometry) -> tuple[Tensor, Tensor]:
        """The mean of each node's points, and their features' maximum. Without points, the node's place and 0."""
        pos, k = geometry.pos.detach(), self.config.k
        node, order = nearest(nodes.pos, nodes.batch, pos, geometry.batch, k).flatten().sort(stable=True)
        member, offsets = order // k, pv_ops.batch_offsets(node, len(nodes.pos))
        pos = take(pos, member)
        centres = pv_ops.segment_mean(pos, offsets, check=False).where(offsets.diff()[:, None] > 0, nodes.pos)
        members = torch.cat([pos - take(centres, node), take(feat, member)], 1)

        def describe(rows: slice) -> Tensor:
            out = members[rows]
            outputs = [out := layer(out) for layer in self.point]
            return self.point_out([outputs[0], out])

        return centres, pool_in_pieces(describe, offsets, len(members), self.point.piece(feat))

    def _describe_neighbourhoods(self, nodes: Geometry, centres: Tensor, feat: Tensor) -> tuple[Tensor, Tensor]:
        """The same for the nodes nearest to each node."""
        index = nearest(nodes.pos, nodes.batch, nodes.pos, nodes.batch, self.config.node_k)
        around, (first, *rest) = take(centres, index), self.edge
        middle = around.mean(1)
        # The first layer is linear in a node's features, so that product is per node, and joins each edge as a bias.
        out = first((around - middle[:, None]).flatten(0, 1), feat, index.flatten(), check=False)
        for layer in rest:
            out = layer(out)
        offsets = torch.arange(0, len(out) + 1, self.config.node_k, device=out.device)
        return middle, pv_ops.segment_max(out, offsets, check=False)
