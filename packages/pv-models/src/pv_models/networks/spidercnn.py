"""SpiderCNN for labelling points (Xu, Fan, Xu, Zeng and Qiao, 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

import pv_ops
from pv_models.layers import Geometry, SpiderConv
from pv_models.layers.pieces import in_pieces
from pv_models.networks.base import Segmenter
from pv_models.networks.config import HeadConfig
from pv_models.sizes import Width


@dataclass(frozen=True, kw_only=True)
class SpiderCNNConfig(HeadConfig):
    convs: tuple[Width, ...]
    k: int = 16
    polynomials: int = 3


PRESETS = {
    "shapenet": SpiderCNNConfig(
        in_channels=3,
        num_classes=50,
        categories=16,
        convs=(32, 64, 128, 256),
        head=(256, 256, 128),
        dropout=(0.2, 0.2, 0.0),
    ),
}


class SpiderCNN(Segmenter[SpiderCNNConfig]):
    def __init__(self, config: SpiderCNNConfig) -> None:
        super().__init__(c := config)
        if not c.convs:
            raise ValueError("convs needs at least one layer")
        sizes = zip((3 + c.in_channels, *c.convs), c.convs, strict=False)
        self.convs = nn.ModuleList(SpiderConv(before, after, c.k, c.polynomials) for before, after in sizes)
        self.add_head(3 * sum(c.convs) + c.categories)

    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Tensor:
        dtype, feat = feat.dtype, torch.cat([geometry.pos, feat], 1)
        local = torch.cat([feat := conv(geometry.pos, feat, geometry=geometry) for conv in self.convs], 1)
        cloud = self.with_category(top_two(local, geometry), category)
        batch, piece = geometry.batch, self.head.piece(local)
        return in_pieces(lambda rows: self.classify(local[rows], cloud, batch[rows]), len(local), piece).to(dtype)


def top_two(feat: Tensor, geometry: Geometry) -> Tensor:
    """(B, 2 C): each channel's largest and next largest value in each cloud, or 0. feat must not be negative."""
    offsets = geometry.offsets
    first = pv_ops.segment_max(feat, offsets, check=False)
    is_first = first.detach().index_select(0, geometry.batch).eq_(feat.detach())
    tied = pv_ops.segment_sum(is_first, offsets, check=False) > 1
    second = pv_ops.segment_max(feat.addcmul(feat, is_first, value=-1), offsets, check=False)
    return torch.stack([first, first.where(tied, second)], 2).flatten(1)
