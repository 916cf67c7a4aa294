"""A search on disk: a line of JSON that says which search it is, then a line for each trial."""

import json
import math
import os
import re
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from pv_data.errors import PointDataError
from pv_data.files import naming, new_file
from pv_nas.constraints import Answer
from pv_nas.result import Result
from pv_nas.space import Point, Space
from pv_nas.trial import COLUMNS, State, Trial

FORMAT: Literal["pv-nas journal"] = "pv-nas journal"
FORMAT_VERSION = 1
MAX_HEADER_BYTES = 64 << 20
BOM = "\N{BYTE ORDER MARK}".encode()

Seconds = Annotated[float, msgspec.Meta(ge=0)]


class Stamp(msgspec.Struct):
    """What the first line holds in every version."""

    format: Literal["pv-nas journal"]
    format_version: Annotated[int, msgspec.Meta(ge=1)]


class Header(Stamp):
    space: list[tuple[str, list[Any]]]  # points depend on its order, which the keys of a JSON object need not keep
    strategy: str
    seed: int
    identity: Any


class Line(msgspec.Struct):
    trial: int
    point: tuple[int, ...]
    value: float | None
    state: State
    measures: dict[str, float | None]
    seconds: Seconds
    cause: str
    elapsed: Seconds
    checked: list[Answer]


@dataclass
class Journal:
    """What a file holds. `end` is where its last whole line ends, before the line break."""

    path: Path
    header: Header
    end: int
    lines: list[Line] = field(default_factory=list)

    @property
    def elapsed(self) -> float:
        return self.lines[-1].elapsed if self.lines else 0.0

    def trials(self) -> list[Trial]:
        space, indices = dict(self.header.space), _indices(self.header)
        return [
            Trial(
                {name: space[name][index] for name, index in indices.decode(line.point).items()},
                math.nan if line.value is None else line.value,
                line.state,
                {name: math.nan if own is None else own for name, own in line.measures.items()},
                line.seconds,
                line.cause,
            )
            for line in self.lines
        ]

    def append(self, point: Point, trial: Trial, elapsed: float, checked: list[Answer]) -> None:
        """Store a trial durably, in place of any torn line."""
        outcome = trial.value, trial.state, dict[str, Any](trial.measures), trial.seconds, trial.cause
        line = Line(len(self.lines), point, *outcome, elapsed, checked)
        text = b"\n" + msgspec.json.encode(line)  # NaN becomes null
        with naming(self.path), self.path.open("r+b") as file:
            file.truncate(self.end)
            file.seek(self.end)
            file.write(text + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self.lines.append(line)
        self.end += len(text)


def read_journal(path: str | os.PathLike[str]) -> Result:
    """The result of the search in a journal, which may still be running. Values come back as JSON holds them."""
    journal = _read(Path(path))
    return Result(list(dict(journal.header.space)), journal.trials(), journal.elapsed)


def read_identity(path: Path) -> Any:
    """The `identity` of the search in a journal, or None if it would be begun again."""
    return (journal := _begun(path)) and journal.header.identity


@contextmanager
def open_journal(path: Path, space: Space, strategy: Any, seed: int, identity: Any) -> Iterator[Journal]:
    """Lock the journal of this search. One that is empty, or holds only failures, is begun again."""
    try:
        identity = json.loads(json.dumps(identity, allow_nan=False, ensure_ascii=False).encode(errors="replace"))
    except (TypeError, ValueError) as error:
        raise TypeError(f"identity must be JSON: {error}") from None
    header = Header(FORMAT, FORMAT_VERSION, [*_describe(space.values).items()], _describe(strategy), seed, identity)
    with locked(path) as target:
        if (stored := _begun(path)) is None:
            text = msgspec.json.encode(header)
            with new_file(target, replace=True) as file:
                file.write(text + b"\n")
            stored = Journal(path, header, len(text))
        elif differences := list(_differences(stored.header, header)):
            listed = "; ".join(differences[:3]) + ("; and more" if differences[3:] else "")
            raise PointDataError(path, f"holds another search ({listed}); repeat its settings, or start a new one")
        stored.path = path.absolute()  # the objective may change the working directory
        yield stored


def lock_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


@contextmanager
def locked(path: Path, owner: Path | None = None) -> Iterator[Path]:
    """Yield the file behind any links. The system frees its lock when the process ends, however it ends."""
    with naming(path):
        target = path.resolve()
        if target.exists() and not target.is_file():
            raise PointDataError(path, "is not a file; a journal is one, such as trials.jsonl")
        if not target.parent.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(lock_of(target))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise PointDataError(owner or path, "is in use by a search that is still running") from None
    try:
        yield target
    finally:
        lock.release()


def _begun(path: Path) -> Journal | None:
    with naming(path):
        journal = _read(path) if path.exists() and path.stat().st_size else None
    return journal if journal and any(line.state != "failed" for line in journal.lines) else None


def _read(path: Path) -> Journal:
    with naming(path), path.open("rb") as file:
        first = file.readline(MAX_HEADER_BYTES)
        try:
            version = msgspec.json.decode(first.removeprefix(BOM), type=Stamp).format_version
        except (ValueError, RecursionError):
            raise PointDataError(path, "is not the journal of a search, or its first line is damaged") from None
        if version > FORMAT_VERSION:
            raise PointDataError(path, f"has format version {version}, from a later release; upgrade pv-nas")
        with _damaged(path, 1):
            header = msgspec.json.decode(first.removeprefix(BOM), type=Header)
            indices = _indices(header)
        journal, seen = Journal(path, header, len(first.rstrip())), set[Point]()
        for number, text in enumerate(file, 2):
            if text.strip() and not _torn(text):
                with _damaged(path, number):
                    _check(line := msgspec.json.decode(text, type=Line), seen, indices)
                seen.add(line.point)
                journal.lines.append(line)
                journal.end = file.tell() - len(text) + len(text.rstrip())
            if not text.endswith(b"\n"):
                break  # a running search may write the rest at any moment
    return journal


def _torn(text: bytes) -> bool:
    if text.endswith(b"\n"):
        return False
    try:
        msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return True
    return False


def _indices(header: Header) -> Space:
    """The stored space with each value's index in its place, as different values may be stored alike."""
    return Space({name: range(len(own)) for name, own in header.space})


def _check(line: Line, seen: set[Point], indices: Space) -> None:
    if line.trial != len(seen):
        raise ValueError(f"it holds trial {line.trial}, where {len(seen)} is due")
    sizes = indices.sizes.tolist()
    for point in line.point, *(own for own, _ in line.checked):
        if len(point) != len(sizes) or not all(0 <= index < size for index, size in zip(point, sizes, strict=True)):
            raise ValueError("a point is outside the space")
    if line.point in seen:
        raise ValueError("its point is there twice")
    if (line.value is None) != (line.state == "failed"):
        raise ValueError("its value does not fit its state")
    if any(name in COLUMNS or name in indices.values for name in line.measures):
        raise ValueError("a measure has the name of another column")


@contextmanager
def _damaged(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise PointDataError(path, f"line {number} is damaged: {error}") from None


def _describe(value: Any) -> Any:
    """JSON for any value, the same in every process."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if type(value) is str:
        return value.encode(errors="replace").decode()  # a file's name may hold surrogates
    if value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, Mapping):
        return {str(_describe(name)): _describe(own) for name, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_describe, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_describe, value), key=str)
    return getattr(value, "__qualname__", None) or re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _differences(stored: Header, given: Header) -> Iterator[str]:
    was, now = dict(stored.space), dict(given.space)
    yield from _changes("space", was, now)
    for name in ("strategy", "seed", "identity"):
        yield from _changes(name, getattr(stored, name), getattr(given, name))
    if was.keys() == now.keys() and list(was) != list(now):
        yield "the space's decisions were in another order"


def _changes(name: str, was: Any, now: Any) -> Iterator[str]:
    if isinstance(was, dict) and isinstance(now, dict):
        for key in was | now:
            if key in was and key in now:
                yield from _changes(f"{name}.{key}", was[key], now[key])
            else:
                yield f"{name}.{key} is {'missing' if key in was else 'new'}"
    elif was != now:
        before, after = reprlib.repr(was), reprlib.repr(now)
        yield f"{name} differs" if before == after else f"{name} was {before}, not {after}"
