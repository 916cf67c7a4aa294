from torch import Tensor

from pv_ops._gpu.kernel import Kernel

_drop = Kernel(__file__, "drop", packed=True)


def dropout(feat: Tensor, seed: Tensor, rate: float) -> Tensor:
    out = feat.new_empty(feat.shape)
    _drop(*out.shape, feat, seed, int(rate * 2**32), 1 / (1 - rate), out)
    return out
