"""Weighted gather and scatter in plain PyTorch. Spare last rows stand for index -1."""

import torch.nn.functional as F
from torch import Tensor

from pv_ops._blocks import join, spare_rows, split, summable, take, widen


def weighted_gather(feat: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    spare, count = spare_rows(index, feat.shape[0])
    padded = F.pad(summable(feat), (0, 0, 0, count))
    blocks = split(index.numel() * feat.shape[1], index, spare, weight[:, :, None])
    return join([(take(padded, rows, absent) * share).sum(1).to(feat.dtype) for rows, absent, share in blocks])


def best_slots(feat: Tensor, index: Tensor) -> Tensor:
    """(M, C): the column of index that names the largest value."""
    spare, count = spare_rows(index, feat.shape[0])
    padded, blocks = F.pad(feat, (0, 0, 0, count)), split(index.numel() * feat.shape[1], index, spare)
    return join([take(padded, rows, absent).max(1).indices for rows, absent in blocks])


def from_slots(feat: Tensor, index: Tensor, slots: Tensor) -> Tensor:
    spare, count = spare_rows(index, feat.shape[0])
    rows = index.where(index >= 0, spare).long().gather(1, slots.long())
    # A GPU adds this gradient in no fixed order.
    padded = F.pad(feat if feat.is_cpu or not feat.requires_grad else widen(feat), (0, 0, 0, count))
    return padded.gather(0, rows).to(feat.dtype)


def weighted_scatter(feat: Tensor, index: Tensor, weight: Tensor, rows: int) -> Tensor:
    spare, count = spare_rows(index, rows)
    target = index.where(index >= 0, spare).long().flatten()[:, None]

    def add(channels: Tensor) -> Tensor:
        terms = widen(summable(channels)[:, None] * weight[:, :, None]).flatten(0, 1)
        out = terms.new_zeros(rows + count, terms.shape[1]).scatter_add(0, target.expand_as(terms), terms)
        return out[:rows].to(feat.dtype)

    return join([add(*block) for block in split((index.numel() + rows) * feat.shape[1], feat, dim=1)], 1)
