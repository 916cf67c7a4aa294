"""Copying a LAS or LAZ file with new class codes.

Everything but the points is copied as raw bytes, since laspy's writer rebuilds the header and records.
"""

import io
import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np

from pv_data.errors import PointDataError
from pv_data.files import SUFFIXES, naming, new_file
from pv_data.io import layout
from pv_data.io.las import LasReader
from pv_data.io.layout import COPC, LASZIP, VLR, read_span

_LAZ_CHUNKS_AT_ONCE = 20
_COPY_BYTES = 1 << 24


def is_laz(path: Path) -> bool:
    """Whether the suffix of an output file asks for LAZ rather than LAS. Raises if it is neither."""
    if path.suffix.lower() not in SUFFIXES:
        raise PointDataError(path, "the output's name must end in .las or .laz")
    return path.suffix.lower() == ".laz"


def check_writable(reader: LasReader, target: Path) -> None:
    """Raise PointDataError for anything that `write_classes` is already known to refuse."""
    compress = is_laz(target)
    with naming(target):
        if target.exists():
            raise FileExistsError
    if compress and reader.header.point_format.id in (9, 10):
        channels = {channel for chunk in reader.chunks() for channel in np.unique(chunk.scanner_channel)}
        if len(channels) > 1:
            cause = "LAZ would alter the waveform fields, as there are several scanner channels; write .las"
            raise PointDataError(reader.path, cause)


def write_classes(
    source: Path, target: Path, codes: np.ndarray, advance: Callable[[int], None] = lambda points: None
) -> None:
    """Copy `source` to the new file `target`, LAS or LAZ by its suffix, replacing only the class codes.

    Other bytes change only where compression requires it: the LASzip record, the compression bit, and
    the header's offsets and record counts. A COPC file loses its two COPC records.

    Args:
        codes: (N,) uint8, in file order.
        advance: Called with the number of points in each chunk written.
    """
    with LasReader(source) as reader:
        check_writable(reader, target)
        if codes.dtype != np.uint8 or codes.shape != (reader.points,):
            got = f"{codes.dtype} of shape {codes.shape}"
            raise PointDataError(source, f"needs {reader.points} uint8 class codes, not {got}")
        point_format = reader.header.point_format
        if (code := codes.max(initial=0)) > reader.max_code:
            cause = f"point format {point_format.id} stores class codes up to {reader.max_code}, not {code}"
            raise PointDataError(source, cause)
        laszip = _laszip(point_format) if is_laz(target) else None

        with naming(source), source.open("rb") as old, new_file(target) as new:
            header = bytearray(read_span(old, reader.layout.header))
            vlrs = _vlrs(old, reader, laszip)
            new.writelines([header, *vlrs, read_span(old, reader.layout.padding)])
            format_byte = point_format.id | (layout.COMPRESSED if laszip else 0)
            struct.pack_into("<IIB", header, layout.POINTS_START, new.tell(), len(vlrs), format_byte)
            if laszip:
                size = _LAZ_CHUNKS_AT_ONCE * laszip.chunk_size()
                _compress(new, _relabel(reader.chunks(size), codes, advance), laszip)
            else:
                new.writelines(_relabel(reader.chunks(), codes, advance))
            _copy_tail(old, new, reader, header)
            new.seek(0)
            new.write(header)


def _laszip(point_format: laspy.PointFormat) -> lazrs.LazVlr:
    record = lazrs.LazVlr.new_for_compression(point_format.id, point_format.num_extra_bytes).record_data()
    # lazrs calls the waveform item of formats 4 and 5 (type 9, 29 bytes) version 2, which LASzip rejects.
    return lazrs.LazVlr(record.replace(struct.pack("<3H", 9, 29, 2), struct.pack("<3H", 9, 29, 1)))


def _vlrs(old: BinaryIO, reader: LasReader, laszip: lazrs.LazVlr | None) -> list[bytes]:
    """The output's VLRs. A LASzip record keeps its place and description, or else goes last."""
    vlrs = [(key, read_span(old, span)) for key, span in reader.layout.vlrs if key not in COPC]
    if laszip is None:
        return [data for key, data in vlrs if key != LASZIP or not reader.header.are_points_compressed]
    if LASZIP not in dict(vlrs):
        vlrs.append((LASZIP, VLR.pack(*LASZIP, 0, b"http://laszip.org")))
    body = bytes(laszip.record_data())
    length = struct.pack("<H", len(body))
    return [data[:20] + length + data[22 : VLR.size] + body if key == LASZIP else data for key, data in vlrs]


def _relabel(chunks: Iterable, codes: np.ndarray, advance: Callable[[int], None]) -> Iterator[memoryview]:
    for chunk in chunks:
        chunk.classification, codes = codes[: len(chunk)], codes[len(chunk) :]
        yield chunk.array.view(np.uint8).data
        advance(len(chunk))


def _compress(new: BinaryIO, batches: Iterable[memoryview], laszip: lazrs.LazVlr) -> None:
    """Write the chunk table's offset, the chunks and the table. Only the last batch may end mid-chunk.

    lazrs works in memory here: given the file, it reports a full disk and Ctrl-C as "failed to write".
    """
    start, table = new.tell(), []
    new.write(bytes(8))
    for batch in batches:
        data = lazrs.compress_points(laszip, batch, True)
        rows = lazrs.read_chunk_table(io.BytesIO(data), laszip)
        new.write(memoryview(data)[8 : 8 + sum(length for _, length in rows)])
        table += rows
    encoded = io.BytesIO()
    lazrs.write_chunk_table(encoded, table, laszip)
    table_start = new.tell()
    new.seek(start)
    new.write(struct.pack("<q", table_start))
    new.seek(table_start)
    new.write(encoded.getvalue())


def _copy_tail(old: BinaryIO, new: BinaryIO, reader: LasReader, header: bytearray) -> None:
    """Copy what follows the points, and make `header` point at the copy."""
    tail, evlrs, start = reader.layout.tail, reader.layout.evlrs, new.tell()
    dropped = [span for key, span in evlrs if key in COPC]
    edges = [tail.start, *(edge for span in dropped for edge in (span.start, span.stop)), tail.stop]
    for first, stop in zip(edges[::2], edges[1::2], strict=True):
        new.writelines(read_span(old, range(at, min(at + _COPY_BYTES, stop))) for at in range(first, stop, _COPY_BYTES))

    for field, old_offset in [
        (layout.WAVEFORM_START, reader.header.start_of_waveform_data_packet_record),
        (layout.EVLR_START, reader.header.start_of_first_evlr),
    ]:
        if tail.start <= old_offset <= tail.stop:  # laspy gives 0 for a field that the version lacks
            removed = sum(len(span) for span in dropped if span.start < old_offset)
            struct.pack_into("<Q", header, field, start + old_offset - tail.start - removed)
    if dropped:
        struct.pack_into("<I", header, layout.EVLR_COUNT, len(evlrs) - len(dropped))
        if len(dropped) == len(evlrs):
            struct.pack_into("<Q", header, layout.EVLR_START, 0)
