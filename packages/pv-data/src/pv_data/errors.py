"""The error raised for any file that cannot be used."""

from pathlib import Path


class PointDataError(ValueError):
    """A file cannot be read, written or used. Prints as one line, "PATH: cause"."""

    def __init__(self, path: Path | str, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return " ".join(f"{self.path}: {self.cause}".splitlines())
