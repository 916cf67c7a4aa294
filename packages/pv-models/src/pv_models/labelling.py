"""Run a model over blocks and whole scans."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pv_data import Block, Scan
from pv_models.task import Task

BATCH_POINTS, BATCH_BLOCKS = 40_000, 16


def collate(blocks: Sequence[Block]) -> tuple[Tensor, Tensor, Tensor]:
    """pos, feat and batch."""
    pos, feat = np.concatenate([b.pos for b in blocks]), np.concatenate([b.feat for b in blocks])
    pos, feat = np.ascontiguousarray(pos), np.ascontiguousarray(feat)
    batch = np.repeat(np.arange(len(blocks)), [len(b.pos) for b in blocks])
    return torch.from_numpy(pos), torch.from_numpy(feat), torch.from_numpy(batch)


def label_blocks(model: nn.Module, task: Task, blocks: Iterable[Block]) -> Iterator[tuple[Block, np.ndarray]]:
    """Each block, with the code predicted for each point of its core."""
    written = np.array([label.codes[0] for label in task.classes], np.uint8)
    for group in _batches(blocks):
        with torch.inference_mode():
            logits = model(*collate(group)).split([len(block.pos) for block in group])
        for block, own in zip(group, logits, strict=True):
            yield block, written[own.numpy().compress(block.core, 0).argmax(1)]


def label_scan(model: nn.Module, task: Task, scan: Scan, advance: Callable[[int], None]) -> np.ndarray:
    """(N,) uint8: the new code of every point of the file. Withheld points and noise keep theirs."""
    codes = scan.codes.copy()
    for region in scan.regions():
        thinned = np.zeros(len(region.points), np.uint8)
        for block, predicted in label_blocks(model, task, region.blocks(task.preparation)):
            thinned[block.rows[block.core]] = predicted
        codes[region.sources] = thinned[region.owner]
        advance(len(region.sources))
    return codes


def _batches(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    group: list[Block] = []
    for block in blocks:
        group.append(block)
        if len(group) == BATCH_BLOCKS or sum(len(b.pos) for b in group) >= BATCH_POINTS:
            yield group
            group = []
    if group:
        yield group
