"""A cache of prepared data, outside the download.

A data set is prepared in units, such as a room. Each becomes one file, which appears whole or not at all. So there
is no lock, two runs may prepare together, and a killed run loses only the unit that it was working on.

A file holds items, then where their headers start and end, their number, and a checksum. An item is its arrays,
then a JSON header that says where they are.
"""

import hashlib
import json
import mmap
import os
import struct
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import platformdirs
from numpy.typing import ArrayLike

from pv_data.files import DRAFTS, naming, new_file

Item = dict[str, np.ndarray]
Bar = Callable[[str, float], AbstractContextManager[Callable[[float], None]]]  # (title, total) yields advance(amount)

_ALIGNMENT = 16
_TAIL = struct.Struct("<QI")  # items, checksum of all before the tail
_ABANDONED_S = 3600  # a draft that has not grown for so long was left by a killed run


def no_bar(title: str, total: float) -> AbstractContextManager[Callable[[float], None]]:
    return nullcontext(lambda amount: None)


def cache_folder() -> Path:
    """PV3D_CACHE, or else the user's cache folder."""
    return Path(os.environ.get("PV3D_CACHE") or platformdirs.user_cache_path("pv3d", appauthor=False)) / "datasets"


class Prepared(Sequence[Item]):
    """The items of some units, in order. Their arrays are read-only views of the files, read only when touched.

    It keeps few files open, and can be sent to another process.
    """

    def __init__(self, files: Mapping[str, tuple[Path, np.ndarray]]) -> None:
        self._files = dict(files)
        self._units = list(files.values())
        self._starts = np.cumsum([0, *(len(headers) for _, headers in self._units)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> Item:  # type: ignore[override]
        index = range(len(self))[index]
        unit = int(self._starts.searchsorted(index, "right")) - 1
        path, headers = self._units[unit]
        start, stop = headers[index - self._starts[unit]]
        data = _mapped(path)
        layout = json.loads(data[start:stop])
        return {name: np.ndarray(shape, dtype, data, offset) for name, (dtype, shape, offset) in layout.items()}

    def unit(self, name: str) -> "Prepared":
        """The items of one unit."""
        return Prepared({name: self._files[name]})

    def where(self, keep: Callable[[Item], bool]) -> "Prepared":
        """The items that pass a test."""
        kept = {name: np.fromiter(map(keep, self.unit(name)), bool) for name in self._files}
        return Prepared({name: (path, headers[kept[name]]) for name, (path, headers) in self._files.items()})


def prepare(
    kind: str,
    source: Path,
    units: Mapping[str, Sequence[Path]],
    build: Callable[[str], Iterable[Mapping[str, ArrayLike]]],
    *,
    version: object,
    bar: Bar = no_bar,
) -> Prepared:
    """The items of these units, each unit built only if the cache lacks it or has it stale or damaged.

    Args:
        kind: names the cache's folder and the bar, such as "s3dis".
        source: the download's folder. Each download has its own entries.
        units: each unit's name, and every file that it is made from. Their names, sizes and times tell when it is
            stale. A new entry replaces the old one of its name, so what should coexist needs different names.
        build: from a unit's name to its items, which may be none. An item is named arrays, or numbers or strings,
            of any shape. It must give the same items every time.
        version: anything else that they depend on, compared by `repr`. Change it when `build` changes.
    """
    folder = cache_folder() / f"{kind}-{_digest(str(source.resolve()))}"
    with naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        found = defaultdict(set)
        for path in folder.iterdir():
            found[path.stem].add(path)
            with suppress(OSError):
                if path.match(DRAFTS) and time.time() - path.stat().st_mtime > _ABANDONED_S:
                    path.unlink()
    files = {}
    with bar(f"Preparing {kind}", len(units)) as advance:
        for name, sources in units.items():
            path = folder / f"{_digest(name)}.{_digest((version, [_stamp(file) for file in sources]))}"
            for stale in found[path.stem] - {path}:
                with suppress(OSError):
                    stale.unlink()
            if (headers := _verified(path)) is None:
                with new_file(path, replace=True) as file:
                    headers = _write(file, build(name))
                _mapped.cache_clear()
            files[name] = path, headers
            advance(1)
    return Prepared(files)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _stamp(path: Path) -> tuple[str, int, int]:
    with naming(path):
        status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns


def _write(file: BinaryIO, items: Iterable[Mapping[str, ArrayLike]]) -> np.ndarray:
    """(items, 2): where each one's header starts and ends."""
    checksum, spans = 0, []

    def put(data: bytes) -> int:
        nonlocal checksum
        start, data = file.tell(), data + bytes(-len(data) % _ALIGNMENT)
        checksum = zlib.crc32(data, checksum)
        file.write(data)
        return start

    for item in items:
        arrays = {name: np.asarray(value) for name, value in item.items()}
        assert all(array.dtype.kind in "biufSU" for array in arrays.values())
        header = json.dumps({name: (a.dtype.str, a.shape, put(a.tobytes())) for name, a in arrays.items()}).encode()
        spans.append((start := put(header), start + len(header)))
    headers = np.array(spans, "<i8").reshape(-1, 2)
    put(headers.tobytes())
    file.write(_TAIL.pack(len(headers), zlib.crc32(len(headers).to_bytes(8), checksum)))
    return headers


def _verified(path: Path) -> np.ndarray | None:
    """What `_write` returned, if the file is there and intact."""
    with suppress(OSError, struct.error), path.open("rb") as file:
        size = file.seek(-_TAIL.size, os.SEEK_END)
        (count, expected), checksum = _TAIL.unpack(file.read()), 0
        file.seek(0)
        for start in range(0, size, piece := 2**22):
            checksum = zlib.crc32(file.read(min(piece, size - start)), checksum)
        if zlib.crc32(count.to_bytes(8), checksum) == expected:
            file.seek(size - 16 * count)
            return np.frombuffer(file.read(16 * count), "<i8").reshape(-1, 2)
    return None


@lru_cache(64)  # each map holds a file descriptor
def _mapped(path: Path) -> mmap.mmap:
    with naming(path), path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
