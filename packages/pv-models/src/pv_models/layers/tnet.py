"""PointNet's learned alignment."""

import torch
from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import MLP, Dense
from pv_models.layers.geometry import Geometry


class TNet(nn.Module):
    """Multiply each cloud's features by a matrix that a small PointNet predicts from them.

    With `identity` the matrix starts as that, as PointNet's authors have it. PVCNN's start it at random.
    """

    def __init__(self, channels: int, *, identity: bool = False) -> None:
        super().__init__()
        self.point, self.cloud = MLP(channels, (64, 128, 1024)), MLP(1024, (512, 256))
        self.matrix = Dense(256, channels**2, last=True)
        for parameter in self.matrix.parameters() if identity else ():
            nn.init.zeros_(parameter)

    def forward(self, feat: Tensor, geometry: Geometry) -> Tensor:
        change = self.matrix(self.cloud(self.point.pooled(feat, geometry.offsets)))
        return feat + per_cloud_product(feat, change.unflatten(1, (feat.shape[1],) * 2).mT, geometry)


def per_cloud_product(feat: Tensor, matrices: Tensor, geometry: Geometry) -> Tensor:
    """(N, Cout): the rows of feat (N, Cin), each times its cloud's matrix in (B, Cin, Cout)."""
    clouds = feat.to(matrices.dtype).split(geometry.offsets.diff().tolist())
    return torch.cat([pv_ops.linear(rows, matrix) for rows, matrix in zip(clouds, matrices, strict=True)])
