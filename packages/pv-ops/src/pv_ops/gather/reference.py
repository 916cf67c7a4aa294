"""Weighted gather and scatter in plain PyTorch. Spare last rows stand for index -1."""

import torch.nn.functional as F
from torch import Tensor

from pv_ops._blocks import join, spare_rows, split, summable, take, widen


def weighted_gather(feat: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    spare, count = spare_rows(index, feat.shape[0])
    padded = F.pad(summable(feat), (0, 0, 0, count))
    blocks = split(index.numel() * feat.shape[1], index, spare, weight[:, :, None])
    return join([(take(padded, rows, absent) * share).sum(1).to(feat.dtype) for rows, absent, share in blocks])


def weighted_scatter(feat: Tensor, index: Tensor, weight: Tensor, rows: int) -> Tensor:
    spare, count = spare_rows(index, rows)
    target = index.where(index >= 0, spare).long().flatten()[:, None]

    def add(channels: Tensor) -> Tensor:
        terms = widen(summable(channels)[:, None] * weight[:, :, None]).flatten(0, 1)
        out = terms.new_zeros(rows + count, terms.shape[1]).scatter_add(0, target.expand_as(terms), terms)
        return out[:rows].to(feat.dtype)

    return join([add(*block) for block in split((index.numel() + rows) * feat.shape[1], feat, dim=1)], 1)
