"""The losses that a recipe can ask for."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pv_models.layers import TNet
from pv_models.recipes import Recipe


def recipe_loss(recipe: Recipe, logits: Tensor, labels: Tensor, counts: np.ndarray) -> Tensor:
    """Over the rows whose label is not -1. counts (classes,) is how often each class occurs in training."""
    known = labels >= 0
    logits, labels = logits[known], labels[known]
    if not len(labels):
        return logits.sum()
    weights = torch.from_numpy((counts / counts.sum() + 0.001) ** -recipe.balance).to(logits)
    # torch's smoothing shares its part among all classes, and the recipe's among the wrong ones.
    smoothing = min(recipe.smoothing * len(counts) / (len(counts) - 1), 1)
    each = F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
    loss = (weights[labels] * each).sum() / weights[labels].sum()
    return loss + lovasz_softmax(logits, labels) if recipe.lovasz else loss


@contextmanager
def orthogonality_penalties(model: nn.Module, weight: float) -> Iterator[list[Tensor]]:
    """Collects PointNet's penalty while the model runs: weight / 2 · Σ‖AAᵀ - I‖² over the matrices of its last T-Net."""
    found: list[Tensor] = []

    def keep(layer: nn.Module, inputs: object, change: Tensor) -> None:
        identity = torch.eye(math.isqrt(change.shape[1]), device=change.device)
        matrices = change.unflatten(1, identity.shape) + identity
        found.append(weight * (matrices @ matrices.mT - identity).square().sum() / 2)

    transforms = [layer for layer in model.modules() if isinstance(layer, TNet)]
    if weight and not transforms:
        raise ValueError("orthogonality needs a network with T-Nets; set it to 0")
    with transforms[-1].matrix.register_forward_hook(keep) if weight else ExitStack():
        yield found


def lovasz_softmax(logits: Tensor, labels: Tensor) -> Tensor:
    """A convex extension of 1 - IoU to probabilities (Berman et al., 2018), averaged over the classes present."""
    present = labels.unique()
    truth = labels == present[:, None]  # (classes, N)
    errors, order = (truth.to(logits) - logits.softmax(1).T[present]).abs().sort(dim=1, descending=True, stable=True)
    truth = truth.gather(1, order)
    # 1 - IoU, if the first k rows were the wrong ones.
    lost = torch.arange(1, len(labels) + 1, device=labels.device) / (truth.sum(1, keepdim=True) + (~truth).cumsum(1))
    return (errors * lost.diff(dim=1, prepend=lost.new_zeros(len(present), 1))).sum(1).mean()
