"""Weighted gather and scatter in plain PyTorch. A spare last row stands for index -1."""

import torch.nn.functional as F
from torch import Tensor


def weighted_gather(feat: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    padded = F.pad(feat, (0, 0, 0, 1))
    out = feat.new_zeros(len(index), feat.shape[1])
    for rows, share in zip(index.T, weight.T, strict=True):
        out = out + share[:, None] * padded[rows]
    return out


def weighted_scatter(feat: Tensor, index: Tensor, weight: Tensor, rows: int) -> Tensor:
    out = feat.new_zeros(rows + 1, feat.shape[1])
    for target, share in zip(index.T.long() % (rows + 1), weight.T, strict=True):
        out = out.scatter_add(0, target[:, None].expand_as(feat), share[:, None] * feat)
    return out[:rows]
