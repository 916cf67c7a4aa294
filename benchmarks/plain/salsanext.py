import torch
import torch.nn.functional as F
from torch import nn

from pv_ops.profiling import reports

from .ordered import Ordered, scaled
from .search import gather

MEAN, DEVIATION = [12.12, 10.88, 0.23, -1.04, 0.21], [12.32, 11.47, 6.91, 0.86, 0.16]


def unit(before, after, kernel, dilation=1):
    conv = nn.Conv2d(before, after, kernel, dilation=dilation, padding=dilation * (kernel - 1) // 2)
    return nn.Sequential(conv, nn.LeakyReLU(inplace=True), nn.BatchNorm2d(after))


class Context(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.lift, self.convs = unit(before, after, 1)[:2], unit(after, after, 3) + unit(after, after, 3, 2)

    def forward(self, image):
        image = self.lift(image)
        return image + self.convs(image)


class Three(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.a, self.b, self.c = unit(before, after, 3), unit(after, after, 3, 2), unit(after, after, 2, 2)
        self.mix = unit(3 * after, after, 1)

    def forward(self, image):
        a = self.a(image)
        b = self.b(a)
        return self.mix(torch.cat([a, b, self.c(b)], 1))


class Residual(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.shortcut, self.three = unit(before, after, 1)[:2], Three(before, after)

    def forward(self, image):
        return self.shortcut(image) + self.three(image)


@reports("irregular")
def project(points, height, width):
    """From points (B, 4, N): their range and pixel (B, N), and images (B, 5, H, W), whose empty pixels hold -1."""
    x, y, z = points[:, :3].double().unbind(1)  # float32 would put a few points of each scan in the next pixel
    depth = (x * x + y * y + z * z).sqrt()
    column = (width * 0.5 * (1 - torch.atan2(y, x) / torch.pi)).floor().clamp(0, width - 1)
    row = (height * (1 - (torch.asin(z / depth).rad2deg() + 25) / 28)).floor().clamp(0, height - 1)
    pixel, count = (row * width + column).long(), points.shape[2]

    order = depth.argsort(stable=True)
    ranks = torch.arange(count, device=points.device).expand_as(order)
    first = order.new_full((len(points), height * width), count).scatter_reduce(
        1, pixel.gather(1, order), ranks, "amin"
    )
    depth = depth.to(points.dtype)
    table = F.pad(gather(torch.cat([depth[:, None], points], 1), order), (0, 1), value=-1)
    return depth, pixel, gather(table, first.view(-1, height, width))


@reports("irregular")
def vote(depth, pixel, ranges, logits):
    """(B, N): the nearest voter with the winning label, from images of ranges (B, 1, H, W) and logits (B, C, H, W)."""
    classes, width = logits.shape[1], logits.shape[3]
    window = gather(F.unfold(F.pad(ranges.where(ranges >= 0, torch.inf), [2] * 4, value=torch.inf), 5), pixel)
    window[:, 12] = depth
    bell = torch.exp(-0.5 * torch.arange(-2, 3).to(depth) ** 2)
    discount = 1 - torch.outer(bell, bell).view(25, 1) / bell.sum() ** 2
    gap, slot = ((window - depth[:, None]).abs() * discount).topk(5, 1, largest=False)

    labels = gather(F.unfold(logits.argmax(1, keepdim=True).float(), 5, padding=2), pixel).gather(1, slot).long()
    labels[gap > 1] = classes
    votes = gap.new_zeros(len(gap), classes + 1, gap.shape[2]).scatter_add_(1, labels, torch.ones_like(gap))
    winner = votes[:, :classes].argmax(1, keepdim=True)
    slot = slot.gather(1, (labels == winner).byte().argmax(1, keepdim=True))[:, 0]
    return pixel + (slot // 5 - 2) * width + slot % 5 - 2


class PlainSalsaNext(Ordered):
    def __init__(self, preset, width=1.0, resolution=1.0):
        super().__init__()
        self.size = scaled(resolution, 64, 2048)
        c32, c64, c128, c256 = scaled(width, 32, 64, 128, 256)
        self.context = nn.Sequential(Context(5, c32), Context(c32, c32), Context(c32, c32))
        self.down = nn.ModuleList(map(Residual, [c32, c64, c128, c256, c256], [c64, c128, c256, c256, c256]))
        joined = [c256 // 4 + c256, c128 // 4 + c256, c128 // 4 + c128, c64 // 4 + c64]
        self.up = nn.ModuleList(map(Three, joined, [c128, c128, c64, c32]))
        self.logits, self.dropout = nn.Conv2d(c32, 19, 1), nn.Dropout2d(0.2)

    def forward(self, feat, category=None):
        depth, pixel, raw = project(feat, *self.size)
        mean, deviation = (feat.new_tensor(values).view(5, 1, 1) for values in (MEAN, DEVIATION))
        image, skips = self.context((raw - mean) / deviation * (raw[:, :1] >= 0)), []
        for number, block in enumerate(self.down):
            image = block(image)
            skips.append(image)
            image = self.dropout(image) if number else image
            image = F.avg_pool2d(image, 3, 2, 1) if number < 4 else image
        for number, block in enumerate(self.up):
            skip, drop = skips[3 - number], self.dropout if number < 3 else nn.Identity()
            image = F.pixel_shuffle(image, 2)[..., : skip.shape[2], : skip.shape[3]]
            image = drop(block(drop(torch.cat([drop(image), skip], 1))))
        logits = self.logits(image)
        return gather(logits.flatten(2), pixel if self.training else vote(depth, pixel, raw[:, :1], logits))
