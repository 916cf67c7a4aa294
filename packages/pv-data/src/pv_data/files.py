"""Finding input scans, and creating output files whole or not at all."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pv_data.errors import PointDataError

SUFFIXES = (".las", ".laz")
DRAFTS = ".pv3d-*.part"


def find_scans(paths: Iterable[Path]) -> list[Path]:
    """List the files named, in the order given, each folder replaced by its sorted LAS and LAZ files.

    Subfolders and hidden files are skipped. A file reached twice, by any spelling, is listed once.
    """
    return find_files(
        paths, lambda path: sorted(filter(_is_scan, path.iterdir())), "no .las or .laz files in this folder"
    )


def find_files(paths: Iterable[Path], inside: Callable[[Path], list[Path]], empty: str) -> list[Path]:
    """The files named, each once, with each folder replaced by what is `inside`. `empty` is the error for none."""
    files: dict[Path, Path] = {}
    for path in paths:
        with naming(path):
            path.stat()
            found = inside(path) if path.is_dir() else [path]
        if not found:
            raise PointDataError(path, empty)
        for file in found:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def holds_scans(folder: Path) -> bool:
    with naming(folder):
        return any(map(_is_scan, folder.iterdir()))


@contextmanager
def new_file(path: Path, *, replace: bool = False) -> Iterator[BinaryIO]:
    """Yield a read-write file that appears at `path` only if the block succeeds.

    An existing file is refused, unless `replace`. Missing folders are created.
    Any OSError in the block is reported against `path`.
    A process that is killed outright leaves a hidden `.pv3d-*.part` file beside `path`.
    """
    if os.path.lexists(path) and not replace:
        raise PointDataError(path, "already exists")
    new_folders = [folder for folder in path.parents if not os.path.lexists(folder)]
    draft = path.with_name(DRAFTS.replace("*", secrets.token_hex(8)))
    try:
        with naming(path):
            if new_folders:
                path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("x+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            (Path.replace if replace else _publish)(draft, path)
    finally:
        with suppress(OSError):
            draft.unlink()
        for folder in new_folders:
            with suppress(OSError):  # only an empty folder goes
                folder.rmdir()


def check_new_folder(folder: Path) -> None:
    """Raise now if the folder holds anything but drafts or cannot be written, rather than after the work."""
    with naming(folder):
        if folder.exists() and (not folder.is_dir() or set(folder.iterdir()) - set(folder.glob(DRAFTS))):
            raise PointDataError(folder, "already exists; choose a new folder")
        tempfile.TemporaryFile(dir=next(p for p in (folder, *folder.absolute().parents) if p.exists())).close()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn an OSError into a PointDataError that names `path`."""
    try:
        yield
    except FileExistsError as error:
        raise PointDataError(path, "already exists") from error
    except OSError as error:
        raise PointDataError(path, (error.strerror or str(error)).lower()) from error


def _is_scan(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and not path.is_dir()


def _publish(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)  # unlike a rename, fails if the name is taken
    except OSError:
        path.touch(exist_ok=False)  # without hard links, claim the name first
        try:
            draft.replace(path)
        except BaseException:
            path.unlink()
            raise
