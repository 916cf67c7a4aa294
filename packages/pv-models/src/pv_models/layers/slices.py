"""Slice pooling, recurrent layers and unpooling: the layer of RSNet (Huang, Wang and Neumann, 2018)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import Dense
from pv_models.layers.geometry import Geometry
from pv_models.layers.neighbours import add_rows, take
from pv_ops.profiling import reports

MAX_SLICES = 4096  # along one axis of one cloud; each is a step of every recurrent layer


class Slices(NamedTuple):
    """The S slices of a batch, by axis and then by cloud, and the steps that take all their sequences together.

    A step has a row for each cloud in each direction of each axis that is not yet at its end, longest axis first.
    Rows past the end of a shorter cloud are computed and never read.
    """

    slice: Tensor  # (N, 3) each point's slices
    points: Tensor  # (3 N,) the points, slice by slice
    offsets: Tensor  # (S + 1,) where each slice starts in points
    sizes: list[int]  # how many slices each axis has
    axes: list[int]  # longest first
    steps: list[int]  # how many directions each step has
    rows: Tensor  # (S, 2) each slice's row of the steps, forwards and backwards
    sources: Tensor  # (rows / B, B) the reverse of that, into rows flattened; anything where a row is never read


class SliceGRU(nn.Module):
    """A bidirectional GRU for each of three axes. The six take each step together, which shares its fixed cost."""

    def __init__(self, in_channels: int, hidden: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(3, 2, hidden, 3 * hidden))  # gates as in nn.GRU: reset, update, new
        self.bias = nn.Parameter(torch.empty(3, 2, 1, 3 * hidden))
        self.inputs = nn.ModuleList(Dense(in_channels, 6 * hidden, last=True) for _ in range(3))
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -(hidden**-0.5), hidden**-0.5)

    def forward(self, feat: Tensor, slices: Slices) -> Tensor:
        """(S, 2 * hidden) from feat (S, Cin)."""
        size, dtype = self.weight.shape[2], self.weight.dtype
        inputs = torch.cat([layer(part) for layer, part in zip(self.inputs, feat.split(slices.sizes), strict=True)])
        inputs = take(inputs.view(-1, 3 * size), slices.sources).to(dtype)
        weight, bias = (torch.cat([part[axis] for axis in slices.axes]) for part in (self.weight, self.bias))
        state, states = inputs.new_zeros(6, inputs.shape[1], size), []
        parts = [part.split(slices.steps) for part in inputs.split(2 * size, 2)]
        for count, gates, new in zip(slices.steps, *parts, strict=True):
            if count < state.shape[0]:
                state, weight, bias = state[:count], weight[:count], bias[:count]
            own_gates, own_new = torch.baddbmm(bias, state, weight).to(dtype).split_with_sizes([2 * size, size], 2)
            reset, update = (gates + own_gates).sigmoid_().chunk(2, 2)
            states.append(state := new.addcmul(reset, own_new).tanh_().lerp(state, update))
        return take(torch.cat(states).flatten(0, 1), slices.rows).flatten(1)


class SliceRNN(nn.Module):
    """Along each axis, take the maximum in each slice and run bidirectional GRUs. A point sums its three slices.

    A cloud is sliced from its least coordinate to its greatest. More than 4,096 slices along an axis are refused.

    Example:
        >>> SliceRNN(4, (8, 16), thickness=0.1)(torch.rand(100, 3), torch.rand(100, 4)).shape
        torch.Size([100, 32])
    """

    def __init__(self, in_channels: int, widths: Sequence[int], thickness: float = 0.02) -> None:
        super().__init__()
        if not (widths and min(in_channels, *widths) > 0 and 0 < thickness < math.inf):
            raise ValueError("SliceRNN needs at least one width; they, in_channels and thickness must be positive")
        self.in_channels, self.out_channels, self.thickness = in_channels, 2 * widths[-1], thickness
        self.layers = nn.ModuleList(map(SliceGRU, (in_channels, *(2 * width for width in widths)), widths))

    def forward(
        self, pos: Tensor, feat: Tensor, batch: Tensor | None = None, geometry: Geometry | None = None
    ) -> Tensor:
        """(N, 2 * widths[-1]). pos gets no gradient."""
        return add_rows(*self.by_slice(feat, geometry or Geometry(pos, batch)))

    def by_slice(self, feat: Tensor, geometry: Geometry) -> tuple[Tensor, Tensor]:
        """The output of each slice (S, Cout), and each point's slices (N, 3)."""
        pv_ops.check_features("feat", feat, len(geometry.pos), self.in_channels)
        slices = geometry.build(_slices, self.thickness)
        feat = pv_ops.segment_max(take(feat, slices.points), slices.offsets, check=False)
        for layer in self.layers:
            feat = layer(feat, slices)
        return feat, slices.slice

    def extra_repr(self) -> str:
        return f"thickness={self.thickness}"


@reports("irregular")
def _slices(geometry: Geometry, thickness: float) -> Slices:
    pos, batch, clouds = geometry.pos.detach(), geometry.batch, geometry.clouds
    pos = pos.to(torch.promote_types(pos.dtype, torch.float32))
    depth = pos + pv_ops.segment_max(-pos, geometry.offsets, check=False)[batch]
    number = (depth / pos.new_full((1,), thickness)).floor_()  # a GPU would multiply by a number's reciprocal
    lengths = pv_ops.segment_max(number, geometry.offsets, check=False).T + 1  # (3, B); no points make one slice
    if lengths.max() > MAX_SLICES:
        raise ValueError(
            f"a cloud spans {depth.max():g} along an axis, but {MAX_SLICES:,} slices of {thickness:g} span only "
            f"{MAX_SLICES * thickness:g}; cut it into blocks, or raise thickness"
        )
    lengths = lengths.long().contiguous()
    longest, sizes = lengths.amax(1).tolist(), lengths.sum(1).tolist()
    starts = lengths.flatten().cumsum(0) - lengths.flatten()
    own = number.long() + starts.view(3, clouds).T[batch]
    keys, order = own.flatten().sort(stable=True)

    axes = sorted(range(3), key=lambda axis: -longest[axis])
    steps = [2 * sum(length > step for length in longest) for step in range(max(longest))]
    sequence = torch.repeat_interleave(lengths.flatten(), output_size=sum(sizes))  # of each slice: axis * B + cloud
    forwards = torch.arange(len(sequence), device=pos.device) - starts[sequence]
    step = torch.stack([forwards, lengths.flatten()[sequence] - 1 - forwards], 1)
    lanes = starts.new_tensor([[2 * axes.index(axis), 2 * axes.index(axis) + 1] for axis in range(3)])
    first = starts.new_tensor([0, *steps]).cumsum(0)
    rows = (first[step] + lanes[sequence // clouds]) * clouds + (sequence % clouds)[:, None]
    sources = pv_ops.transposed_map(rows.view(-1, 1), sum(steps) * clouds, check=False).view(-1, clouds).clamp_min(0)
    offsets = pv_ops.batch_offsets(keys, len(sequence))
    return Slices(own.int(), (order // 3).int(), offsets, sizes, axes, steps, rows.int(), sources)
