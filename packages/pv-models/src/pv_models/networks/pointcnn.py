"""PointCNN for labelling points (Li, Bu, Sun, Wu, Di and Chen, 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

import pv_ops
from pv_models.layers import Dense, Geometry, XConv
from pv_models.layers.dense import Dropout
from pv_models.layers.elu import EluChain, EluDense
from pv_models.layers.pieces import in_pieces, piece_for
from pv_models.networks.base import Network
from pv_models.networks.config import HeadConfig
from pv_models.sizes import Width


@dataclass(frozen=True, kw_only=True)
class PointCNNConfig(HeadConfig):
    encoder: tuple[tuple[int, int, int | None, Width], ...]  # k, dilation, points kept (None for all), channels
    decoder: tuple[tuple[int, int, int], ...]  # k, dilation, and the level of the encoder that the step goes to
    head: tuple[Width, ...] = (256, 256)
    dropout: tuple[float, ...] = (0.0, 0.5)
    room: bool = False  # if feat has 6 channels, its last 3 are the place in the room, and are not read

    def __post_init__(self) -> None:
        super().__post_init__()
        targets = [level for *_, level in self.decoder]
        if targets[-1:] != [0] or not set(targets) <= set(range(len(self.encoder))):
            raise ValueError("decoder must go to levels of the encoder, and end at level 0")
        if self.encoder[0][2] is not None or any(count is not None and count < 1 for _, _, count, _ in self.encoder):
            raise ValueError("encoder must keep all points (None) at level 0, and at least one at the others")


PRESETS = {
    "shapenet": PointCNNConfig(
        in_channels=0,
        num_classes=50,
        categories=16,  # taken like the other networks of the task, and as published not read
        encoder=((8, 1, None, 256), (12, 2, 768, 256), (16, 2, 384, 512), (16, 6, 128, 1024)),
        decoder=((16, 6, 3), (16, 6, 2), (12, 6, 1), (8, 6, 0), (8, 4, 0)),
    ),
    "s3dis": PointCNNConfig(
        in_channels=6,
        num_classes=13,
        room=True,
        encoder=((8, 1, None, 256), (12, 2, 768, 512), (16, 2, 384, 768), (16, 4, 128, 1024)),
        decoder=((16, 4, 3), (16, 2, 2), (12, 2, 1), (8, 2, 0)),
    ),
}


class PointCNN(Network[PointCNNConfig]):
    def __init__(self, config: PointCNNConfig) -> None:
        super().__init__(c := config)
        widths = [channels for *_, channels in c.encoder]
        half, quarters = max(widths[0] // 2, 1), [max(width // 4, 1) for width in widths]
        self.reads = 3 if c.room and c.in_channels == 6 else c.in_channels
        self.stem = EluDense(self.reads, half) if self.reads else None

        self.encoder = nn.ModuleList()
        for level, (k, dilation, _, after) in enumerate(c.encoder):
            before, lifted, multiplier = (half, quarters[0], 4) if self.reads else (0, half, 4)
            if level:
                before, lifted, multiplier = widths[level - 1], quarters[level - 1], -(-after // widths[level - 1])
            self.encoder.append(XConv(before, after, k, dilation, lifted=lifted, multiplier=multiplier))
        self.place = EluChain.of(3, quarters[-1], quarters[-1])

        self.decoder, self.fuse = nn.ModuleList(), nn.ModuleList()
        skips = [*widths[:-1], quarters[-1] + widths[-1]]
        source, before = -1, skips[-1]
        for k, dilation, target in c.decoder:
            self.decoder.append(XConv(before, widths[target], k, dilation, lifted=quarters[source]))
            self.fuse.append(EluDense(widths[target] + skips[target], widths[target]))
            source, before = target, widths[target]

        self.head = EluChain()
        for after, rate in zip(c.head, c.dropout, strict=True):
            self.head.extend([EluDense(before, after), Dropout(rate)])
            before = after
        self.head.append(Dense(before, c.num_classes, last=True))

    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Tensor:
        dtype, levels, skips = feat.dtype, [], []
        feat = feat if self.stem is None else self.stem(feat[:, : self.reads])
        for conv, (_, _, count, _) in zip(self.encoder, self.config.encoder, strict=True):
            target = geometry if count is None else _sample(geometry, count)
            skips.append(feat := conv(geometry.pos, feat, geometry=geometry, target=target))
            levels.append(geometry := target)
        skips[-1] = feat = torch.cat([self.place(geometry.pos), feat], 1)

        for conv, fuse, (_, _, level) in zip(self.decoder, self.fuse, self.config.decoder, strict=True):
            feat = fuse([conv(geometry.pos, feat, geometry=geometry, target=levels[level]), skips[level]])
            geometry = levels[level]
        piece = piece_for(self.head, feat, 4 * self.config.head[0])
        return in_pieces(lambda rows: self.head(feat[rows]), len(feat), piece).to(dtype)


def _sample(geometry: Geometry, count: int) -> Geometry:
    index = pv_ops.furthest_point_sample(geometry.pos, count, batch=geometry.batch)
    return Geometry(geometry.pos[index], geometry.batch[index])
