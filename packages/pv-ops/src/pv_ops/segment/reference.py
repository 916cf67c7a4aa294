"""Segment reductions in plain PyTorch."""

from itertools import pairwise

import torch
from torch import Tensor


def segment_argmax(feat: Tensor, offsets: Tensor) -> Tensor:
    """(B, C): the first row that holds each maximum, or 0 for an empty segment."""
    rows = torch.zeros(len(offsets) - 1, feat.shape[1], dtype=torch.int64, device=feat.device)
    for segment, (start, end) in enumerate(pairwise(offsets.tolist())):
        if end > start:
            rows[segment] = start + feat[start:end].argmax(0)
    return rows
