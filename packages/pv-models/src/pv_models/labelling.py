"""Run a model over blocks and whole scans."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from pv_data import Block, Scan
from pv_models.devices import CPU, Placement
from pv_models.task import Task

BATCH_POINTS, BATCH_BLOCKS = 40_000, 16


class Points(Protocol):
    @property
    def pos(self) -> np.ndarray: ...
    @property
    def feat(self) -> np.ndarray: ...


def collate(blocks: Sequence[Points], device: torch.device = CPU) -> tuple[Tensor, Tensor, Tensor]:
    """pos, feat and batch."""
    pos, feat = np.concatenate([b.pos for b in blocks]), np.concatenate([b.feat for b in blocks])
    pos, feat = np.ascontiguousarray(pos), np.ascontiguousarray(feat)
    batch = np.repeat(np.arange(len(blocks)), [len(b.pos) for b in blocks])
    return torch.from_numpy(pos).to(device), torch.from_numpy(feat).to(device), torch.from_numpy(batch).to(device)


def label_blocks(
    model: nn.Module, task: Task, blocks: Iterable[Block], placement: Placement | None = None
) -> Iterator[tuple[Block, np.ndarray]]:
    """Each block, with the code predicted for each point of its core. The model follows `placement`, if given."""
    written = np.array([label.codes[0] for label in task.classes], np.uint8)
    where = placement or Placement(next(model.parameters()).device)

    def classify(group: Sequence[Block]) -> list[np.ndarray]:
        where.move(model)
        with torch.inference_mode():
            logits = model(*collate(group, where.device))
            # On the CPU, NumPy's is the faster.
            best = logits.numpy().argmax(1) if logits.is_cpu else logits.argmax(1).byte().cpu().numpy()
        return np.split(best, np.cumsum([len(block.pos) for block in group[:-1]], dtype=int))

    for group in batched(blocks):
        while group:
            for best in where.attempt(classify, group):
                block = group.pop(0)
                yield block, written[best[block.core]]


def label_scan(
    model: nn.Module, task: Task, scan: Scan, advance: Callable[[int], None], placement: Placement | None = None
) -> np.ndarray:
    """(N,) uint8: the new code of every point of the file. Withheld points and noise keep theirs."""
    codes = scan.codes.copy()
    for region in scan.regions():
        thinned = np.zeros(len(region.points), np.uint8)
        for block, predicted in label_blocks(model, task, region.blocks(task.preparation), placement):
            thinned[block.rows[block.core]] = predicted
        codes[region.sources] = thinned[region.owner]
        advance(len(region.sources))
    return codes


def batched(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    """The blocks in the groups that a network labels at once."""
    group: list[Block] = []
    for block in blocks:
        group.append(block)
        if len(group) == BATCH_BLOCKS or sum(len(b.pos) for b in group) >= BATCH_POINTS:
            yield group
            group = []
    if group:
        yield group
