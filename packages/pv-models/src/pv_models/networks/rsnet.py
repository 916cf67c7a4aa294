"""RSNet, the recurrent slice network (Huang, Wang and Neumann, 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pv_models.layers import MLP, Geometry, SliceRNN
from pv_models.layers.dense import cloud_bias
from pv_models.layers.neighbours import add_rows
from pv_models.layers.pieces import in_pieces
from pv_models.networks.base import Segmenter
from pv_models.networks.config import HeadConfig
from pv_models.sizes import Width


@dataclass(frozen=True, kw_only=True)
class RSNetConfig(HeadConfig):
    stem: tuple[Width, ...] = (64, 64, 64)
    recurrent: tuple[Width, ...] = (256, 128, 64, 64, 128, 256)  # of each direction
    thickness: float = 0.02  # of a slice, in the units of pos
    head: tuple[Width, ...] = (512, 256)
    dropout: tuple[float, ...] = (0.0, 0.3)


PRESETS = {
    "shapenet": RSNetConfig(in_channels=3, num_classes=50, categories=16),
    "s3dis": RSNetConfig(in_channels=6, num_classes=13),
}


class RSNet(Segmenter[RSNetConfig]):
    def __init__(self, config: RSNetConfig) -> None:
        super().__init__(c := config)
        self.stem = MLP(3 + c.in_channels, c.stem)
        self.slices = SliceRNN(self.stem.out_channels, c.recurrent, c.thickness)
        self.add_head(self.slices.out_channels + c.categories)

    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Tensor:
        slices, index = self.slices.by_slice(self.stem(torch.cat([geometry.pos, feat], 1)), geometry)

        # The first head layer is linear, so it can act on the few slices and clouds, before points sum theirs.
        first = self.head[0]
        cloud = self.with_category(slices.new_empty(geometry.clouds, 0), category)
        shares = torch.cat([first(slices, alone=True), cloud_bias(cloud, *first.operands()[:2])])
        index = torch.cat([index, len(slices) + geometry.batch.int()[:, None]], 1)

        def classify(rows: slice) -> Tensor:
            out = add_rows(shares, index[rows])
            return self._finish(first.finish(out) if first.takes_statistics else out.relu_())

        return in_pieces(classify, len(index), self.head.piece(feat)).to(feat.dtype)
