"""Layers on images, which are channels last like points: (B, H, W, C)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import Affine, RowNorm, cast_like
from pv_models.layers.elu import Rescale
from pv_models.layers.geometry import Geometry
from pv_ops.profiling import reports


@reports("irregular")
def windows(geometry: Geometry, height: int, width: int, size: int, dilation: int = 1) -> Tensor:
    """(B * H * W, size^2) int32: the pixels around each pixel of an image for each cloud. -1 beyond its border."""
    pixels = torch.arange(geometry.clouds * height * width, dtype=torch.int32, device=geometry.pos.device)
    span = dilation * (size - 1)
    padded = F.pad(pixels.view(-1, height, width), [span // 2] * 4, value=-1)
    steps = range(0, span + 1, dilation)
    return torch.stack([padded[:, y : y + height, x : x + width] for y in steps for x in steps], 3).flatten(0, 2)


class _RescaleInPlace(Rescale):
    def forward(self, feat: Tensor) -> Tensor:
        return torch.addcmul(self.shift, feat, self.scale, out=None if feat.requires_grad else feat)


class ImageConv(Affine):
    """A convolution that keeps the image's size, leaky ReLU, and only then batch norm, if any."""

    def __init__(self, in_channels: int, out_channels: int, size: int, dilation: int = 1, *, norm: bool = True) -> None:
        super().__init__((size**2, in_channels, out_channels), slope=0.01, eps=None)
        self.size, self.dilation = size, dilation
        self.after: nn.Module = RowNorm(out_channels) if norm else nn.Identity()

    def forward(self, geometry: Geometry, *images: Tensor) -> Tensor:
        """With size 1, there may be several images, which act as if joined along the channels."""
        shape, rows = images[0].shape[:3], [cast_like(image, self.weight).flatten(0, 2) for image in images]
        weight, bias, slope = self.operands()
        if self.size == 1:
            out = pv_ops.linear(rows, weight[0], bias, slope=slope, precision=self.precision)
        else:
            [feat], table = rows, geometry.build(windows, *shape[1:], self.size, self.dilation)
            out = pv_ops.table_conv(feat, weight, table, bias, slope=slope, precision=self.precision, check=False)
        return self.after(cast_like(out, weight)).unflatten(0, shape)

    def fold(self) -> None:
        """Fix the norm for good. It cannot join the next layer's weights, whose padding it does not shift."""
        if isinstance(self.after, RowNorm):
            self.after = _RescaleInPlace(self.after)


class ChannelDropout(nn.Dropout):
    """Drop whole channels of each image."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p):
            return input
        return input * F.dropout(torch.ones_like(input[:, :1, :1]), self.p)


def halve(image: Tensor) -> Tensor:
    """The mean of 3 x 3 pixels, around every second one."""
    return F.avg_pool2d(image.movedim(3, 1), 3, stride=2, padding=1).movedim(1, 3)


def double(image: Tensor, like: Tensor) -> Tensor:
    """Pixel shuffle: each four channels become 2 x 2 pixels. The result is cut to the size of `like`."""
    return F.pixel_shuffle(image.movedim(3, 1), 2).movedim(1, 3)[:, : like.shape[1], : like.shape[2]]
