"""A spinning lidar's scan as an image, and the way back to its points (Milioto, Vizzo, Behley and Stachniss, 2019)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pv_models.layers.geometry import Geometry
from pv_models.layers.image import windows
from pv_ops.profiling import reports

VOTERS, WINDOW, SIGMA = 5, 5, 1.0  # the last two in pixels
CUTOFF = 1.0  # metres


class RangeImage(NamedTuple):
    distance: Tensor  # (N,) of each point from the sensor
    pixel: Tensor  # (N,) that it falls in, counted through all images
    shown: Tensor  # (B, H, W): each pixel's nearest point, or -1


@reports("irregular")
def project(geometry: Geometry, height: int, width: int, view: tuple[float, float]) -> RangeImage:
    """An image for each cloud. The rows span the elevations in `view`, in degrees; points beyond join the outer rows.

    Columns run clockwise, from straight behind the sensor. Of equally near points, a pixel shows the first.
    """
    # In float32 an angle's last bit, and so a few pixels in each scan, would depend on the device and the batch.
    x, y, z = geometry.pos.detach().T.double().contiguous()
    level = torch.hypot(x, y)
    distance, (low, high) = torch.hypot(level, z), map(math.radians, view)
    column = (width / 2 * (1 - torch.atan2(y, x) / math.pi)).clamp_(0, width - 1).long()
    row = (height * (high - torch.atan2(z, level)) / (high - low)).clamp_(0, height - 1).long()
    pixel, pixels = (geometry.batch * height + row) * width + column, geometry.clouds * height * width

    def least(values: Tensor, where: Tensor) -> Tensor:
        return values.new_full((pixels,), -1).scatter_reduce_(0, where, values, "amin", include_self=False)

    [nearest] = (distance == least(distance, pixel)[pixel]).nonzero(as_tuple=True)
    return RangeImage(distance.to(geometry.pos.dtype), pixel, least(nearest, pixel[nearest]).view(-1, height, width))


@reports("irregular")
def vote(geometry: Geometry, image: RangeImage, label: Tensor) -> Tensor:
    """(N,): for each point, the nearest of the pixels that win the vote on its label. label (B * H * W,) is theirs.

    The voters are the point's own pixel, and those around it whose range is closest to the point's. So a point that
    is hidden behind an object takes the label of its own surroundings. A tied vote goes to the lowest label.
    """
    _, height, width = image.shown.shape
    around = windows(geometry, height, width, WINDOW).index_select(0, image.pixel)
    far = image.distance.new_full((1,), torch.inf)  # what an index of -1 reads
    depth = torch.cat([torch.cat([image.distance, far])[image.shown.flatten()], far])
    gap = depth[around].sub_(image.distance[:, None]).abs_().mul_(_discount().to(depth))

    # Unlike `topk`, this breaks ties in a set order. The point's own pixel comes first.
    slots = [torch.full_like(image.pixel[:, None], WINDOW**2 // 2)]
    present = [torch.ones_like(slots[0], dtype=torch.bool)]
    while len(slots) < VOTERS:
        least, slot = gap.scatter_(1, slots[-1], torch.inf).min(1, keepdim=True)
        slots.append(slot)
        present.append(least <= CUTOFF)
    counted = torch.cat(present, 1)
    voters = around.gather(1, torch.cat(slots, 1)).where(counted, image.pixel[:, None])
    choice = label[voters]
    votes = ((choice[:, :, None] == choice[:, None]) & counted[:, None]).sum(2)
    return voters.gather(1, (votes * 2**32 - choice).argmax(1, keepdim=True))[:, 0]


def _discount() -> Tensor:
    """(WINDOW^2,): 1 less a Gaussian that sums to 1, which makes the pixels near the centre seem closer."""
    squares = (torch.arange(WINDOW, dtype=torch.float64) - WINDOW // 2) ** 2
    return 1 - ((squares[:, None] + squares).flatten() / (-2 * SIGMA**2)).softmax(0)
