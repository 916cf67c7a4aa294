"""What all networks share: one way to call them, its checks, and the usual classifier."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import torch
from torch import Tensor, nn

import pv_ops
from pv_models.layers.dense import MLP, Dense, Dropout
from pv_models.layers.geometry import Geometry
from pv_models.networks.config import Config, HeadConfig

if TYPE_CHECKING:
    from pv_models.origin import Origin
    from pv_models.task import Task

C = TypeVar("C", bound=Config)
H = TypeVar("H", bound=HeadConfig)


class Network(nn.Module, Generic[C]):
    """A network that its config describes wholly. A family supplies its layers and `run`."""

    def __init__(self, config: C) -> None:
        super().__init__()
        self.config = config
        # `pv3d train` sets one of these, on scans or on a benchmark. Both are saved with the weights.
        self.task: Task | None = None
        self.origin: Origin | None = None

    def forward(
        self, pos: Tensor, feat: Tensor | None = None, batch: Tensor | None = None, category: Tensor | None = None
    ) -> Any:
        """Logits from pos (N, 3), feat (N, C), a sorted batch (N,) and, if it has any, category (B,).

        They are (N, classes), or (B, classes) from a classifier.
        """
        feat = self._features(pos, feat)
        geometry = Geometry(pos, batch)
        if not feat.sum(dtype=torch.float32).isfinite():
            raise ValueError("feat has NaN or infinite values; fill them in or filter those points out")
        self._check_category(category, geometry.clouds)
        return self.run(geometry, feat, category)

    def run(self, geometry: Geometry, feat: Tensor, category: Tensor | None) -> Any:
        """The same as calling the network, on input that is known to be right."""
        raise NotImplementedError

    def with_category(self, cloud: Tensor, category: Tensor | None) -> Tensor:
        """cloud (B, C), followed by the category as a one-hot vector if there is one."""
        if category is None:
            return cloud
        one_hot = category[:, None] == torch.arange(self.config.categories, device=category.device)
        return torch.cat([cloud, one_hot.to(cloud)], 1)

    def _features(self, pos: Tensor, feat: Tensor | None) -> Tensor:
        pv_ops.check_features("pos", pos, None, 3)
        if not (channels := self.config.in_channels):  # so that all networks of a task take the same input
            feat = pos if feat is None else feat
            pv_ops.check_features("feat", feat, len(pos), None)
            return feat[:, :0]
        if feat is None:
            raise ValueError(f"this model needs feat, with {channels} channels; in_channels=0 builds one that does not")
        pv_ops.check_features("feat, without the coordinates,", feat, len(pos), channels)
        return feat

    def _check_category(self, category: Tensor | None, clouds: int) -> None:
        if not (count := self.config.categories):
            if category is not None:
                raise ValueError("this model takes no category")
        elif not (
            isinstance(category, Tensor)
            and (category.dtype, category.shape) == (torch.int64, (clouds,))
            and 0 <= category.min() <= category.max() < count
        ):
            raise ValueError(f"this model needs category=, an int64 in [0, {count}) for each of {clouds} clouds")


class Segmenter(Network[H]):
    """A network that ends in an MLP with dropout."""

    def add_head(self, in_channels: int) -> None:
        """`in_channels` counts the inputs of each point and those of its cloud."""
        self.head = MLP(in_channels, self.config.head)
        self.dropout = nn.ModuleList(map(Dropout, self.config.dropout))
        self.logits = Dense(self.config.head[-1], self.config.num_classes, last=True)

    def classify(
        self, feat: Tensor | Sequence[Tensor], cloud: Tensor | None = None, batch: Tensor | None = None
    ) -> Tensor:
        """Logits, from the arguments of `Dense`."""
        return self._finish(self.head[0](feat, cloud, batch, check=False))

    def _finish(self, feat: Tensor) -> Tensor:
        """Logits from the output of the first head layer."""
        for dropout, layer in zip(self.dropout, [*self.head, self.logits][1:], strict=True):
            feat = dropout(feat)  # a statement of its own, which frees its input
            feat = layer(feat)
        return feat
