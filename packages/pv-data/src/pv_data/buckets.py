"""Records filed under the cells of a grid, in memory while they are few and on disk after that."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

import numpy as np

from pv_data.files import naming

MEMORY_BYTES = 128 * 2**20
Key = tuple[int, ...]


class Buckets:
    """The file behind it has no name, so nothing is left if the process is killed."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.spans: dict[Key, list[tuple[int, int]]] = defaultdict(list)  # first byte and record count
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115

    def add(self, cells: np.ndarray, records: np.ndarray, *prefix: int) -> None:
        """File each record under (*prefix, *its cell), from cells (N, 2)."""
        order, starts = group(pack(cells))
        with naming(Path(tempfile.gettempdir())):
            first = self._file.seek(0, 2)
            self._file.write(records.take(order).view(np.uint8).data)
            self._file.flush()
        counts = np.diff(starts, append=len(order))
        for cell, start, count in zip(cells[order[starts]].tolist(), starts.tolist(), counts.tolist(), strict=True):
            self.spans[*prefix, *cell].append((first + start * self.dtype.itemsize, count))

    def get(self, keys: Iterable[Key]) -> np.ndarray:
        """The records under these keys, key by key. Unknown keys hold none."""
        spans = [span for key in keys for span in self.spans.get(key, ())]
        records, start = np.empty(sum(count for _, count in spans), self.dtype), 0
        for first, count in spans:
            self._file.seek(first)
            self._file.readinto(records[start : start + count].view(np.uint8).data)
            start += count
        return records

    def close(self) -> None:
        self._file.close()


def keys_between(low: np.ndarray, high: np.ndarray, *prefix: int) -> Iterator[Key]:
    """(*prefix, *cell) for each cell from low to high, both included."""
    spans = (range(int(a), int(b) + 1) for a, b in zip(low, high, strict=True))
    return ((*prefix, *cell) for cell in product(*spans))


def pack(cells: np.ndarray) -> np.ndarray:
    """One int64 for each row of cells (N, 2), whose entries fit in 32 bits. It sorts as the rows do."""
    return (cells[:, 0].astype(np.int64) << 32) + cells[:, 1]


def group(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts keys, and where in it each run of equal keys starts."""
    order = keys.argsort()
    ordered = keys[order]
    return order, np.flatnonzero(np.diff(ordered, prepend=ordered[:1] - 1))
