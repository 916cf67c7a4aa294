"""The name and length units of a LAS file's coordinate reference system."""

from typing import TYPE_CHECKING, NamedTuple

import laspy
from laspy.vlrs.known import GeoKeyDirectoryVlr, WktCoordinateSystemVlr

if TYPE_CHECKING:
    import pyproj

METRES_PER_UNIT = {"m": 1.0, "ft": 0.3048, "us-ft": 1200 / 3937}

# GeoTIFF key ids.
_MODEL, _GEODETIC, _PROJECTED, _PROJECTED_UNIT, _VERTICAL, _VERTICAL_UNIT = 1024, 2048, 3072, 3076, 4096, 4099
_UNPROJECTED_MODELS = {2: "geographic (degrees)", 3: "geocentric"}


class Crs(NamedTuple):
    """What a file states; None where it is silent. Units are in metres."""

    name: str | None = None
    horizontal: float | None = None
    vertical: float | None = None
    unprojected: str | None = None  # the kind of system, if x and y are not lengths on a map


def read_crs(header: laspy.LasHeader) -> Crs:
    """WKT comes first and GeoTIFF keys fill its gaps. A record that cannot be parsed states nothing."""
    records = [*header.vlrs, *(header.evlrs or [])]
    stated = [_describe(r.string) for r in records if isinstance(r, WktCoordinateSystemVlr)]
    stated += [_from_geokeys(r) for r in records if isinstance(r, GeoKeyDirectoryVlr)]
    main = next((crs for crs in stated if crs.horizontal or crs.unprojected), Crs())
    return main._replace(vertical=next((crs.vertical for crs in stated if crs.vertical), None))


def _parse(definition: str | int) -> "pyproj.CRS | None":
    import pyproj

    try:
        return pyproj.CRS(definition)
    except pyproj.exceptions.CRSError:
        return None


def _describe(wkt_or_epsg: str | int | None) -> Crs:
    if not wkt_or_epsg or (crs := _parse(wkt_or_epsg)) is None:
        return Crs()
    if crs.is_geographic or crs.is_geocentric:
        return Crs(crs.name, unprojected=_UNPROJECTED_MODELS[2 if crs.is_geographic else 3])
    units = {axis.direction == "up": axis.unit_conversion_factor for axis in crs.axis_info}
    return Crs(crs.name, horizontal=units.get(False), vertical=units.get(True))


def _from_geokeys(directory: GeoKeyDirectoryVlr) -> Crs:
    from pyproj.database import get_units_map

    keys = {key.id: key.value_offset for key in directory.geo_keys if key.tiff_tag_location == 0}
    model = keys.get(_MODEL)
    # A projection defined by its parameters also names its geographic base, which is not the file's system.
    projected = model == 1 or keys.get(_PROJECTED)
    crs = _describe(keys.get(_PROJECTED if projected else _GEODETIC))
    if not projected and model in _UNPROJECTED_MODELS:
        return Crs(crs.name or "user-defined", unprojected=_UNPROJECTED_MODELS[model])
    # The unit keys win: files in feet often carry the code of a system defined in metres.
    metres = {int(unit.code): unit.conv_factor for unit in get_units_map("EPSG", "linear").values()}
    return Crs(
        crs.name or "user-defined",
        metres.get(keys.get(_PROJECTED_UNIT, 0), crs.horizontal),
        metres.get(keys.get(_VERTICAL_UNIT, 0)) or _describe(keys.get(_VERTICAL)).vertical,
        crs.unprojected,
    )
