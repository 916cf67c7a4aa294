"""Where the parts of a LAS or LAZ file lie, checked against its size.

laspy and lazrs trust the counts in a file: they allocate what is claimed and accept short reads.
"""

import io
import struct
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import lazrs

LASZIP = (b"laszip encoded", 22204)
COPC = ((b"copc", 1), (b"copc", 1000))
VLR = struct.Struct("<2x16sHH32s")
EVLR = struct.Struct("<2x16sHQ32s")
COMPRESSED = 0x80  # in the point format byte
_EMPTY_BODY_BYTES = 1024  # leaves room for an empty LAZ chunk table and padding

# Byte positions of header fields.
ENCODING, MINOR_VERSION, HEADER_SIZE, POINTS_START, POINT_FORMAT = 6, 25, 94, 96, 104
WAVEFORM_START, EVLR_START, EVLR_COUNT = 227, 235, 243


class Record(NamedTuple):
    """A VLR or EVLR: (user id, record id) and its bytes, record header included."""

    key: tuple[bytes, int]
    span: range


@dataclass(frozen=True)
class Layout:
    """Byte ranges of a file. `padding` precedes the points and `tail`, with the EVLRs, follows them."""

    header: range
    vlrs: list[Record]
    padding: range
    tail: range
    evlrs: list[Record]


def read_layout(file: BinaryIO) -> Layout:
    """Raises ValueError, giving the cause, unless every part the header announces is there."""
    size = file.seek(0, io.SEEK_END)
    if size == 0:
        raise ValueError("the file is empty")
    if read_span(file, range(4)) != b"LASF":
        raise ValueError("not a LAS or LAZ file")
    header_size, start, vlr_count, point_format, point_size, points = _unpack(file, HEADER_SIZE, "<HIIBHI")
    if size < max(start, header_size):
        raise ValueError("truncated before the first point")

    (minor,) = _unpack(file, MINOR_VERSION, "B")
    evlr_start = evlr_count = 0
    if minor >= 4:
        evlr_start, evlr_count, points = _unpack(file, EVLR_START, "<QIQ")
    elif minor == 3 and _unpack(file, ENCODING, "<H")[0] & 2:  # the one EVLR of LAS 1.3: waveform data
        (evlr_start,) = _unpack(file, WAVEFORM_START, "<Q")
        evlr_count = int(evlr_start > 0)
    vlrs = _records(file, VLR, range(header_size, start), vlr_count, "damaged: the VLRs overrun the points")
    evlrs = _records(file, EVLR, range(evlr_start, size), evlr_count, "truncated before the last EVLR ends")

    body = range(start, evlr_start if evlrs else size)
    if point_format & COMPRESSED:
        room = _laz_capacity(file, body, vlrs, point_size) if points else 0
        tail_start = body.stop
    else:
        room = len(body) // max(point_size, 1)
        tail_start = start + points * point_size
    if points > room:
        raise ValueError(f"truncated: the header announces {points:,} points but at most {room:,} are there")
    if points == 0 and len(body) > _EMPTY_BODY_BYTES:
        raise ValueError("unfinished: the header announces no points, yet point data follows it")
    padding = range(vlrs[-1].span.stop if vlrs else header_size, start)
    return Layout(range(header_size), vlrs, padding, range(tail_start, size), evlrs)


def read_span(file: BinaryIO, span: range) -> bytes:
    file.seek(span.start)
    return file.read(len(span))


def _unpack(file: BinaryIO, position: int, fields: str) -> tuple:
    size = struct.calcsize(fields)
    data = read_span(file, range(position, position + size))
    if len(data) < size:
        raise ValueError("truncated before the first point")
    return struct.unpack(fields, data)


def _records(file: BinaryIO, head: struct.Struct, space: range, count: int, overrun: str) -> list[Record]:
    records, position = [], space.start
    for _ in range(count):
        if position + head.size > space.stop:
            raise ValueError(overrun)
        user, number, length, _ = _unpack(file, position, head.format)
        span = range(position, position + head.size + length)
        if span.stop > space.stop:
            raise ValueError(overrun)
        records.append(Record((user.split(b"\0")[0], number), span))
        position = span.stop
    return records


def _laz_capacity(file: BinaryIO, body: range, vlrs: list[Record], point_size: int) -> float:
    """The most points that the compressed chunks can hold."""
    record = next((read_span(file, span)[VLR.size :] for key, span in vlrs if key == LASZIP), None)
    if record is None or (laszip := lazrs.LazVlr(record)).item_size() != point_size:
        raise ValueError("damaged: no LASzip record describes the compressed points")
    compressor = record[0]  # 1: one stream, 2: chunks, 3: chunks in layers
    if compressor == 1:
        return float("inf")

    cut = ValueError("truncated or damaged: the LAZ chunk table that follows the points is missing")
    (table_start,) = _unpack(file, body.start, "<q")
    if table_start == -1:  # a writer that could not seek puts it last
        (table_start,) = _unpack(file, file.seek(-8, io.SEEK_END), "<q")
    chunks = range(body.start + 8, table_start)
    if not chunks.start <= table_start <= body.stop - 8:
        raise cut
    if _unpack(file, table_start, "<4xI")[0] > len(chunks):  # lazrs would allocate that many rows
        raise cut
    file.seek(table_start)
    try:
        table = lazrs.read_chunk_table_only(file, laszip)
    except lazrs.LazrsError as error:
        raise cut from error
    if sum(length for _, length in table) > len(chunks):
        raise cut

    if laszip.uses_variable_size_chunks() or not table:
        return sum(count for count, _ in table)
    last = laszip.chunk_size()
    if compressor == 3 and table[-1][1]:  # a layered chunk states its count after its first point
        (last,) = _unpack(file, chunks.start + sum(length for _, length in table[:-1]) + point_size, "<I")
    return (len(table) - 1) * laszip.chunk_size() + last
