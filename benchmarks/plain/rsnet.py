import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .layers import classifier
from .ordered import CLASSES, Ordered, mlp, scaled, with_category
from .search import gather


class PlainSliceRNN(nn.Module):
    def __init__(self, before, widths, thickness=0.02):
        super().__init__()
        self.thickness, sizes = thickness, list(zip([before, *(2 * width for width in widths)], widths, strict=False))
        self.axes = nn.ModuleList(nn.ModuleList(nn.GRU(*size, bidirectional=True) for size in sizes) for _ in "xyz")

    def forward(self, feat, pos):
        total = 0
        for coordinate, layers in zip(pos.detach().unbind(1), self.axes, strict=True):
            index = ((coordinate - coordinate.amin(1, keepdim=True)) / pos.new_full((1,), self.thickness)).long()
            lengths = index.amax(1).cpu() + 1
            pooled = feat.new_zeros(*feat.shape[:2], int(lengths.max()))
            pooled = pooled.scatter_reduce(2, index[:, None].expand_as(feat), feat, "amax", include_self=False)
            sequences = pack_padded_sequence(pooled.permute(2, 0, 1), lengths, enforce_sorted=False)
            for layer in layers:
                sequences, _ = layer(sequences)
            total = total + gather(pad_packed_sequence(sequences)[0].permute(1, 2, 0).contiguous(), index)
        return total

    def arrange(self, state, prefix):
        """Ours has each layer's six recurrences in one tensor, and both directions' inputs in one for each axis."""

        def stack(layer, kind):
            names = [f"{prefix}axes.{axis}.{layer}.{kind}_l0{way}" for axis in range(3) for way in ("", "_reverse")]
            return torch.stack([state[name] for name in names]).unflatten(0, (3, 2))

        for layer in range(len(self.axes[0])):
            yield from (stack(layer, "weight_hh").mT, stack(layer, "bias_hh"))
            for weight, bias in zip(stack(layer, "weight_ih"), stack(layer, "bias_ih"), strict=True):
                yield from (weight.flatten(0, 1).T, bias)


class PlainRSNet(Ordered):
    def __init__(self, preset, width=1.0, resolution=1.0):
        super().__init__()
        parts, (c64, c128, c256) = preset == "shapenet", scaled(width, 64, 128, 256)
        self.stem = mlp(6 if parts else 9, c64, c64, c64)
        self.slices = PlainSliceRNN(c64, [c256, c128, c64, c64, c128, c256])
        self.head = classifier(2 * c256 + 16 * parts, (512, 256, 0.3), CLASSES[preset], width)

    def forward(self, feat, category=None):
        feat = self.slices(self.stem(feat), feat[:, :3])
        return self.head(with_category(feat, category))

    def arrange(self, state):
        stem, head = ({key: state[key] for key in state if key.startswith(part)} for part in ("stem", "head"))
        return [*super().arrange(stem), *self.slices.arrange(state, "slices."), *super().arrange(head)]
