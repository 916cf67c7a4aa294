"""What a frustum network estimates, how that becomes a box, and its loss (Qi, Liu, Wu, Su and Guibas, 2018).

A box is 7 numbers: the x, y and z of its middle, its length, width and height, and its heading. As in KITTI's camera
frame, y points down, and the length lies along x at heading 0.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

HEADINGS = 12
BIN = 2 * math.pi / HEADINGS
TEMPLATES = {  # the mean length, width and height of each of KITTI's types, in metres
    "Car": (3.88311640418, 1.62856739989, 1.52563191462),
    "Van": (5.06763659, 1.9007158, 2.20532825),
    "Truck": (10.13586957, 2.58549199, 3.2520595),
    "Pedestrian": (0.84422524, 0.66068622, 1.76255119),
    "Person_sitting": (0.80057803, 0.5983815, 1.27450867),
    "Cyclist": (1.76282397, 0.59706367, 1.73698127),
    "Tram": (16.17150617, 2.53246914, 3.53079012),
    "Misc": (3.64300781, 1.54298177, 1.92320313),
}
_CORNERS = [[1, 1, -1, -1, 1, 1, -1, -1], [1, -1, -1, 1, 1, -1, -1, 1], [1, 1, 1, 1, -1, -1, -1, -1]]  # l, w, h


class Estimate(NamedTuple):
    mask_logits: Tensor  # (N, 2): background, object
    first_centre: Tensor  # (B, 3), before the box network
    centre: Tensor  # (B, 3)
    heading_logits: Tensor  # (B, 12)
    heading_residuals: Tensor  # (B, 12), in half bins
    size_logits: Tensor  # (B, 8)
    size_residuals: Tensor  # (B, 8, 3), as shares of the templates
    templates: Tensor  # (8, 3)

    def boxes(self, heading: Tensor | None = None, template: Tensor | None = None) -> Tensor:
        """(B, 7), at the given heading bins and templates (B,), or else at the likeliest."""
        heading = self.heading_logits.argmax(1) if heading is None else heading
        template = self.size_logits.argmax(1) if template is None else template
        size = self.templates[template] * (1 + _pick(self.size_residuals, template))
        angle = (heading + _pick(self.heading_residuals, heading) / 2) * BIN
        return torch.cat([self.centre, size, angle[:, None]], 1)


def frustum_loss(estimate: Estimate, mask: Tensor, boxes: Tensor, template: Tensor) -> Tensor:
    """The published loss, from the true mask (N,) of 0 and 1, boxes (B, 7) and each one's template (B,)."""
    centre, size, angle = boxes[:, :3], boxes[:, 3:6], boxes[:, 6]
    nearest = (angle / BIN + 0.5).floor()
    heading, residual = nearest.long() % HEADINGS, 2 * (angle / BIN - nearest)
    found, true = corners(estimate.boxes(heading, template)), corners(boxes)
    turned = true[:, [2, 3, 0, 1, 6, 7, 4, 5]]  # by half a turn, which leaves the same box
    return (
        F.cross_entropy(estimate.mask_logits, mask)
        + _huber((estimate.centre - centre).norm(dim=1), 2)
        + _huber((estimate.first_centre - centre).norm(dim=1))
        + F.cross_entropy(estimate.heading_logits, heading)
        + F.cross_entropy(estimate.size_logits, template)
        + 20 * _huber(_pick(estimate.heading_residuals, heading) - residual)
        + 20 * _huber((_pick(estimate.size_residuals, template) - size / estimate.templates[template] + 1).norm(dim=1))
        + 10 * _huber((found - true).norm(dim=2).minimum((found - turned).norm(dim=2)))
    )


def corners(boxes: Tensor) -> Tensor:
    """(B, 8, 3): the four corners of the bottom, then those of the top."""
    along, across, down = (boxes[:, 3:6, None] * boxes.new_tensor(_CORNERS) / 2).unbind(1)
    cos, sin = boxes[:, 6:].cos(), boxes[:, 6:].sin()
    return boxes[:, None, :3] + torch.stack([along * cos + across * sin, down, across * cos - along * sin], 2)


def _pick(values: Tensor, index: Tensor) -> Tensor:
    return values[torch.arange(len(index), device=index.device), index]


def _huber(error: Tensor, delta: float = 1.0) -> Tensor:
    return F.huber_loss(error, torch.zeros_like(error), delta=delta)
