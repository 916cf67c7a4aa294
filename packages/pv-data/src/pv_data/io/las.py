"""Reading LAS and LAZ files in chunks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import laspy
import numpy as np

from pv_data.errors import PointDataError
from pv_data.files import naming
from pv_data.io.layout import COPC, read_layout
from pv_data.io.units import METRES_PER_UNIT, read_crs


class LasReader:
    """A LAS or LAZ file: header at once, points in chunks. Any fault in it raises PointDataError.

    Args:
        path: The file. Truncation is found on opening, damage inside LAZ chunks only by `chunks`.
        units: "m", "ft" or "us-ft" for all three axes, overriding whatever the file states.

    Attributes:
        fields: laspy's dimension names, extra bytes included.
        max_code: The largest class code that the point format can store.
        crs: The name of the coordinate system, if the file has one that can be parsed.
        units_stated: False if metres are assumed, as neither `units` nor the file gives a unit.
    """

    def __init__(self, path: Path, units: str | None = None) -> None:
        if units is not None and units not in METRES_PER_UNIT:
            raise ValueError(f"units must be one of {', '.join(METRES_PER_UNIT)}, not {units!r}")
        self.path = path
        if path.is_dir():
            raise PointDataError(path, "is a folder, not a LAS or LAZ file")
        with naming(path), path.open("rb") as file, _decoding(path, "header"):
            try:
                self.layout = read_layout(file)
            except ValueError as error:
                raise PointDataError(path, str(error)) from error
            file.seek(0)
            self.header = laspy.LasHeader.read_from(file, read_evlrs=True)
            self.header.point_format.dtype()  # fails on extra bytes with clashing names
        scales, offsets = self.header.scales, self.header.offsets
        if not (np.isfinite([scales, offsets]).all() and scales.all()):
            raise PointDataError(path, f"unusable scale {scales.tolist()} or offset {offsets.tolist()}")

        self.points: int = self.header.point_count
        self.fields: tuple[str, ...] = tuple(self.header.point_format.dimension_names)
        self.max_code = 31 if self.header.point_format.id <= 5 else 255
        self.is_copc = any(record.key in COPC for record in self.layout.vlrs)
        crs = read_crs(self.header)
        self.crs = crs.name
        if units:
            crs = crs._replace(horizontal=METRES_PER_UNIT[units], vertical=None, unprojected=None)
        self.units_stated = bool(crs.horizontal or crs.unprojected)
        self._crs = crs
        self._passes = ExitStack()

    @property
    def step(self) -> np.ndarray:
        """(3,) float64: metres per unit of the integers X, Y and Z. Raises for degrees or geocentric axes."""
        if kind := self._crs.unprojected:
            raise PointDataError(self.path, f"coordinates are {kind}, in {self.crs}; reproject the file first")
        horizontal = self._crs.horizontal or 1.0
        return self.header.scales * [horizontal, horizontal, self._crs.vertical or horizontal]

    def chunks(self, size: int = 1_000_000) -> Iterator[laspy.ScaleAwarePointRecord]:
        """Yield `size` points at a time, in file order. Each call is a new pass from the first point."""
        with _decoding(self.path, "header"):
            source = self._passes.enter_context(laspy.open(self.path, read_evlrs=False))
        with source:
            for start in range(0, self.points, size):
                with _decoding(self.path, "points"):
                    chunk = source.read_points(size)
                if len(chunk) != min(size, self.points - start):
                    raise PointDataError(self.path, "changed while it was being read")
                yield chunk

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._passes.close()


@contextmanager
def _decoding(path: Path, part: str) -> Iterator[None]:
    try:
        with naming(path):
            yield
    except (PointDataError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a Rust panic is not an Exception, and its class cannot be imported
        raise PointDataError(path, f"damaged {part} ({type(error).__name__}: {error})") from error
