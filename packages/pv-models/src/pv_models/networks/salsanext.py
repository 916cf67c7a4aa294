"""SalsaNext (Cortinhal, Tzelepis and Aksoy, 2020): a U-Net on the range image of a spinning lidar."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pv_models.layers import Dense, Geometry
from pv_models.layers.image import ChannelDropout, ImageConv, double, halve
from pv_models.layers.neighbours import add_rows, take
from pv_models.layers.pieces import piece_for
from pv_models.layers.range_image import RangeImage, project, vote
from pv_models.networks.base import Network
from pv_models.networks.config import Config
from pv_models.sizes import Resolution, Width

MAX_PIXELS = 2**20  # no weight grows with the image
MAX_BLOCKS = 16  # layers are built before a file's weights are compared with them
# The mean and deviation, on SemanticKITTI, of the range, x, y and z; and of the remission, which serve for all of feat.
PLACE, REMISSION = [(12.12, 12.32), (10.88, 11.47), (0.23, 6.91), (-1.04, 0.86)], (0.21, 0.16)


@dataclass(frozen=True, kw_only=True)
class SalsaNextConfig(Config):
    image: tuple[Resolution, Resolution] = (64, 2048)  # rows and columns
    view: tuple[float, float] = (-25.0, 3.0)  # the sensor's lowest and highest elevation, in degrees
    context: tuple[Width, ...] = (32, 32, 32)
    down: tuple[Width, ...] = (64, 128, 256, 256, 256)  # each after the first halves the image
    up: tuple[Width, ...] = (128, 128, 64, 32)
    dropout: float = 0.2  # in all but the first block down and the last one up
    vote: bool = True  # in eval mode, let the pixels around a point vote on its label

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.image) < 1 or self.image[0] * self.image[1] > MAX_PIXELS:
            raise ValueError(f"image must have 1 to {MAX_PIXELS:,} pixels, not {self.image[0]:,} x {self.image[1]:,}")
        if not -90 <= self.view[0] < self.view[1] <= 90:
            raise ValueError(f"view must be two rising elevations between -90 and 90 degrees, not {self.view}")
        if len(self.down) != len(self.up) + 1 or max(len(self.context), len(self.down)) > MAX_BLOCKS:
            raise ValueError(f"down needs one block more than up; it and context may have at most {MAX_BLOCKS}")


PRESETS = {"semantickitti": SalsaNextConfig(in_channels=1, num_classes=19)}


class Context(nn.Module):
    """A residual block at full resolution."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.lift = ImageConv(before, after, 1, norm=False)
        self.near, self.wide = ImageConv(after, after, 3), ImageConv(after, after, 3, 2)

    def forward(self, geometry: Geometry, image: Tensor) -> Tensor:
        image = self.lift(geometry, image)
        return image + self.wide(geometry, self.near(geometry, image))


class Cascade(nn.Module):
    """Three convolutions in a row, which see 3, 7 and 9 pixels across, and a mix of all their outputs."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            [ImageConv(before, after, 3), ImageConv(after, after, 3, 2), ImageConv(after, after, 2, 2)]
        )
        self.mix = ImageConv(3 * after, after, 1)

    def forward(self, geometry: Geometry, image: Tensor) -> Tensor:
        return self.mix(geometry, *[image := conv(geometry, image) for conv in self.convs])


class Down(nn.Module):
    def __init__(self, before: int, after: int, dropout: float) -> None:
        super().__init__()
        self.shortcut, self.cascade = ImageConv(before, after, 1, norm=False), Cascade(before, after)
        self.dropout = ChannelDropout(dropout)

    def forward(self, geometry: Geometry, image: Tensor) -> tuple[Tensor, Tensor]:
        """The output without dropout, for the decoder, and with it."""
        skip = self.cascade(geometry, image) + self.shortcut(geometry, image)
        return skip, self.dropout(skip)


class Up(nn.Module):
    def __init__(self, before: int, skip: int, after: int, dropout: float) -> None:
        super().__init__()
        self.cascade, self.dropout = Cascade(before // 4 + skip, after), ChannelDropout(dropout)

    def forward(self, geometry: Geometry, image: Tensor, skip: Tensor) -> Tensor:
        joined = torch.cat([self.dropout(double(image, skip)), skip], 3)
        return self.dropout(self.cascade(geometry, self.dropout(joined)))


class SalsaNext(Network[SalsaNextConfig]):
    """A point gets the logits of its pixel or, after a vote, of a pixel nearby that has the winning label."""

    def __init__(self, config: SalsaNextConfig) -> None:
        super().__init__(c := config)
        down, up = ([width + -width % 4 for width in widths] for widths in (c.down, c.up))  # for the pixel shuffle
        widths = len(PLACE) + c.in_channels, *c.context
        self.context = nn.ModuleList(map(Context, widths, c.context))
        self.down = nn.ModuleList(map(Down, [widths[-1], *down], down, [0.0, *[c.dropout] * len(up)]))
        self.up = nn.ModuleList(map(Up, [down[-1], *up], down[-2::-1], up, [*[c.dropout] * (len(up) - 1), 0.0]))
        self.logits = Dense((down + up)[-1], c.num_classes, last=True)

    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Tensor:
        clouds = piece_for(self, feat, self.config.image[0] * self.config.image[1] * self.config.down[0])
        # An optimized copy stays as it is, even inside a network that is in training mode.
        votes = self.config.vote and (clouds is not None or not self.training)
        if clouds is None or geometry.clouds <= clouds:
            return self._label(geometry, feat, votes)
        cuts = geometry.offsets[clouds:-1:clouds].tolist()
        pieces = zip(*(rows.tensor_split(cuts) for rows in (geometry.pos, geometry.batch % clouds, feat)), strict=True)
        return torch.cat([self._label(Geometry(pos, batch), part, votes) for pos, batch, part in pieces])

    def _label(self, geometry: Geometry, feat: Tensor, votes: bool) -> Tensor:
        scan = project(geometry, *self.config.image, self.config.view)
        logits = self._segment(geometry, _paint(scan, geometry.pos, feat))
        return take(logits, vote(geometry, scan, logits.argmax(1)) if votes else scan.pixel).to(feat.dtype)

    def _segment(self, geometry: Geometry, image: Tensor) -> Tensor:
        """(B * H * W, classes)."""
        for block in self.context:
            image = block(geometry, image)
        skips: list[Tensor] = []
        for block in self.down:
            skip, image = block(geometry, halve(image) if skips else image)
            skips.append(skip)
        del skips[-1]
        for block in self.up:
            image = block(geometry, image, skips.pop())
        return self.logits(image.flatten(0, 2))


def _paint(scan: RangeImage, pos: Tensor, feat: Tensor) -> Tensor:
    """(B, H, W, 4 + C): the standardised range, position and features of each pixel's point, or else 0."""
    rows = torch.cat([scan.distance[:, None], pos, feat], 1)
    mean, deviation = rows.new_tensor(PLACE + [REMISSION] * feat.shape[1]).T
    return add_rows((rows - mean) / deviation, scan.shown.view(-1, 1)).unflatten(0, scan.shown.shape)
