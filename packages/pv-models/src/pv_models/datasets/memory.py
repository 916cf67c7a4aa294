"""Refuse a batch that the CPU's memory cannot hold. Linux would grant the memory, and then kill the process."""

import os
import sys
from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor

from pv_models.datasets.clouds import Batch, Cloud
from pv_models.networks.base import Network


class TooLargeError(MemoryError):
    """Its message says how large the batch is, and which would fit."""


def check_batch(models: Sequence[Network], cloud: Cloud, size: int) -> None:
    """Raise if training these equal networks on so many clouds like this one is sure not to fit."""
    if sys.platform != "linux" or size == 1:
        return
    each, memory = len(models) * kept_bytes(models[0], cloud), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size * each > memory:
        fitting = max(memory // (2 * each), 1)  # the backward pass needs room too
        raise TooLargeError(f"it needs over {size * each / 1e9:,.0f} of {memory / 1e9:,.0f} GB; try --batch {fitting}")


def kept_bytes(model: Network, cloud: Cloud) -> int:
    """What training keeps of one cloud for the backward pass. The model is not changed."""
    model, kept = deepcopy(model).train(), {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0)):
        Batch.of([cloud]).through(model)
    for weight in model.parameters():
        kept.pop(weight.untyped_storage().data_ptr(), None)
    return sum(storage.nbytes() for storage in kept.values())
