"""Dropout that stores no mask: the gradient draws it again from the same seed."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pv_ops._checks import check_features
from pv_ops._dispatch import Backend, choose
from pv_ops.dropout import _ops
from pv_ops.profiling import reports


@reports("computation")
def dropout(feat: Tensor, rate: float, *, backend: Backend = "auto") -> Tensor:
    """Zero each value of feat (N, C) with probability `rate`, and divide the others by 1 - rate.

    It follows `torch.manual_seed`. The reference is torch's own dropout, which draws another mask.

    Example:
        >>> dropout(torch.ones(100, 2), 0.5).unique().tolist()
        [0.0, 2.0]
    """
    check_features("feat", feat, None, None)
    if not 0 <= rate <= 1:
        raise ValueError(f"rate must lie in [0, 1], not {rate}")
    if (backend := choose(backend, feat)) == "reference" or rate in (0, 1):
        return F.dropout(feat, rate)
    return _ops.dropout(feat, torch.randint(2**62, (1,), device=feat.device), float(rate), backend)
