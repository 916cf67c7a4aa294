"""Test files are assembled and taken apart with struct, from the LAS specification."""

import io
import struct

import laspy
import lazrs
import numpy as np
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pv_data.errors import PointDataError
from pv_data.io import LasReader, check_writable, write_classes

POINT_SIZES = [20, 28, 26, 34, 57, 63, 30, 36, 38, 59, 67]
HEADER_SIZES = {1: 227, 2: 227, 3: 235, 4: 375}
US_FT = 1200 / 3937
SUFFIXES = [".las", ".laz"]


def record(user, number, body, extended=False):
    head = "<H16sHQ32s" if extended else "<H16sHH32s"
    return struct.pack(head, 0xAABB, user, number, len(body), b"caf\xe9\0left over") + body


def wkt(crs, extended=False):
    return record(b"LASF_Projection", 2112, pyproj.CRS(crs).to_wkt("WKT1_GDAL").encode() + bytes(3), extended)


def geokeys(keys):
    rows = [(1, 1, 0, len(keys)), *((key, 0, 1, value) for key, value in keys.items())]
    return record(b"LASF_Projection", 34735, np.array(rows, "<u2").tobytes())


def make(path, minor=4, point_format=6, n=200, vlrs=(), evlrs=(), channels=1, waveform=False):
    """Random point bytes with 3 undocumented extra bytes, padding, and wrong statistics in the header."""
    rng = np.random.default_rng(0)
    points = rng.integers(0, 256, (n, POINT_SIZES[point_format] + 3), np.uint8)
    if point_format >= 9:
        points[:, 15] = points[:, 15] & 0xCF | np.arange(n) % channels << 4
    laz = path.suffix == ".laz"
    if laz:
        laszip = lazrs.LazVlr.new_for_compression(point_format, 3)
        vlrs = [record(b"laszip encoded", 22204, laszip.record_data()), *vlrs]
    header = bytearray(HEADER_SIZES[minor]) + b"user data"
    file = io.BytesIO()
    start = file.write(header + b"".join(vlrs) + b"\xdd\xccpadding")
    if laz:
        compressor = lazrs.LasZipCompressor(file, laszip)
        compressor.compress_many(points.ravel())
        compressor.done()
    else:
        file.write(points.tobytes())
    end = file.seek(0, io.SEEK_END)
    file.write(b"".join(evlrs))

    struct.pack_into("<4sHH16sBB", header, 0, b"LASF", 7, 2 * waveform, rng.bytes(16), 1, minor)
    struct.pack_into("<32s32sHH", header, 26, b"scanner\0left over", b"\xe9" * 32, 0, 0)
    struct.pack_into("<HIIB", header, 94, len(header), start, len(vlrs), point_format | laz << 7)
    struct.pack_into("<H6I", header, 105, points.shape[1], n, 1, 2, 3, 4, 5)
    struct.pack_into("<12d", header, 131, 0.01, 0.01, 0.001, *range(9))
    if waveform:
        struct.pack_into("<Q", header, 227, file.tell() - len(evlrs[-1]))
    if minor == 4:
        struct.pack_into("<QI16Q", header, 235, end if evlrs else 0, len(evlrs), n, *range(15))
    path.write_bytes(header + file.getvalue()[len(header) :])
    return path


def split_records(data, at, count, head):
    records = []
    for _ in range(count):
        size = struct.calcsize(head) + struct.unpack_from(head, data, at)[0]
        records.append(data[at : at + size])
        at += size
    return records, at


def dissect(path):
    """The parts of a file, less what depends on compression and the COPC records."""
    data = path.read_bytes()
    size, start, count, format_byte, point_size, n = struct.unpack_from("<HIIBHI", data, 94)
    assert format_byte >> 7 == (path.suffix.lower() == ".laz")
    header = bytearray(data[:size])
    header[96:105] = bytes(9)
    vlrs, end = split_records(data, size, count, "<20xH32x")
    evlrs, waveform = [], b""
    if data[25] >= 3:
        if at := struct.unpack_from("<Q", data, 227)[0]:
            waveform = data[at:]
        header[227:235] = bytes(8)
    if data[25] >= 4:
        at, count, n = struct.unpack_from("<QIQ", data, 235)
        evlrs, _ = split_records(data, at, count, "<20xQ32x")
        header[235:247] = bytes(12)
    laszip = [vlr for vlr in vlrs if vlr[2:16] == b"laszip encoded"]
    assert len(laszip) == format_byte >> 7
    points = bytearray(data[start : start + n * point_size])
    if laszip and n:
        file, points = io.BytesIO(data), bytearray(n * point_size)
        file.seek(start)
        lazrs.LasZipDecompressor(file, laszip[0][54:]).decompress_many(points)
    records = [[r for r in group if r not in laszip and r[2:7] != b"copc\0"] for group in (vlrs, evlrs)]
    rest = (format_byte & 0x3F, header, records, data[end:start], waveform)
    return np.frombuffer(points, np.uint8).reshape(n, point_size), rest


def assert_only_classes_change(source, target):
    want, rest = dissect(source)
    legacy = rest[0] <= 5
    codes = np.random.default_rng(1).integers(0, 32 if legacy else 256, len(want), np.uint8)
    done = []
    write_classes(source, target, codes, done.append)
    if legacy:
        want[:, 15] = want[:, 15] & 0xE0 | codes
    else:
        want[:, 16] = codes
    got, got_rest = dissect(target)
    assert got_rest == rest
    assert np.array_equal(got, want)
    assert sum(done) == len(want)
    assert np.array_equal(laspy.read(target).classification, codes)


def patch(path, at, fields, *values):
    data = bytearray(path.read_bytes())
    struct.pack_into(fields, data, at, *values)
    path.write_bytes(data)
    return path


def assert_refused(path, cause):
    with pytest.raises(PointDataError, match=cause) as caught:
        LasReader(path)
    assert str(caught.value).startswith(f"{path}: ")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_chunks_come_in_file_order_on_every_pass(tmp_path, suffix):
    path = make(tmp_path / f"a{suffix}", minor=2, point_format=3)
    with LasReader(path) as reader:
        assert (reader.points, reader.max_code, reader.is_copc) == (200, 31, False)
        assert {"X", "red", "gps_time"} <= set(reader.fields)
        next(reader.chunks(1))
        chunks = list(reader.chunks(64))
    assert [len(chunk) for chunk in chunks] == [64, 64, 64, 8]
    assert b"".join(chunk.array.tobytes() for chunk in chunks) == dissect(path)[0].tobytes()


@pytest.mark.parametrize(
    ("vlrs", "evlrs", "units", "horizontal", "vertical"),
    [
        ([wkt(2154)], [], None, 1, 1),
        ([], [wkt(2903, extended=True)], None, US_FT, US_FT),
        ([wkt("EPSG:2991+6360")], [], None, 1, US_FT),
        ([wkt(2903), geokeys({4099: 9001})], [], None, US_FT, 1),
        ([geokeys({3072: 2992})], [], None, 0.3048, 0.3048),
        ([geokeys({3072: 26910, 4096: 6360})], [], None, 1, US_FT),
        ([geokeys({3072: 26910, 3076: 9002, 4096: 5703, 4099: 9003})], [], None, 0.3048, US_FT),
        ([geokeys({1024: 1, 2048: 4269, 3072: 32767, 3076: 9003})], [], None, US_FT, US_FT),
        ([wkt("EPSG:2991+6360")], [], "ft", 0.3048, 0.3048),
        ([wkt(4326)], [], "m", 1, 1),
    ],
    ids=range(10),
)
def test_step_is_in_metres(tmp_path, vlrs, evlrs, units, horizontal, vertical):
    with LasReader(make(tmp_path / "a.las", vlrs=vlrs, evlrs=evlrs), units) as reader:
        assert reader.step == pytest.approx([0.01 * horizontal] * 2 + [0.001 * vertical], rel=1e-9)
        assert reader.units_stated
        assert reader.crs


@pytest.mark.parametrize(
    "vlrs", [[], [record(b"LASF_Projection", 2112, b'PROJCS["cut')], [geokeys({3072: 1})]], ids=range(3)
)
def test_metres_are_assumed_without_a_usable_crs(tmp_path, vlrs):
    with LasReader(make(tmp_path / "a.las", vlrs=vlrs)) as reader:
        assert (reader.step.tolist(), reader.units_stated, reader.crs) == ([0.01, 0.01, 0.001], False, None)


@pytest.mark.parametrize(
    "vlr",
    [wkt(4326), wkt("EPSG:4269+5703"), wkt(4978), geokeys({1024: 2}), geokeys({2048: 4326})],
    ids=range(5),
)
def test_only_step_refuses_unprojected_coordinates(tmp_path, vlr):
    with LasReader(make(tmp_path / "a.las", vlrs=[vlr])) as reader:
        assert reader.crs
        with pytest.raises(PointDataError, match="reproject"):
            _ = reader.step


def test_files_that_are_not_scans(tmp_path):
    (tmp_path / "empty.las").touch()
    (tmp_path / "text.las").write_text("1 2 3\n" * 100)
    assert_refused(tmp_path / "gone.las", "no such file")
    assert_refused(tmp_path, "is a folder")
    assert_refused(tmp_path / "empty.las", "is empty")
    assert_refused(tmp_path / "text.las", "not a LAS")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("at", "fields", "value", "cause"),
    [
        (247, "<Q", 201, "announces 201 points"),
        (247, "<Q", 2**62, "at most 200"),
        (247, "<Q", 0, "unfinished"),
        (100, "<I", 2**32 - 1, "VLRs overrun"),
        (243, "<I", 2**32 - 1, "EVLR"),
        (105, "<H", 0, "damaged"),
        (131, "<d", 0, "scale"),
        (139, "<d", np.nan, "scale"),
        (147, "<d", np.inf, "scale"),
        (155, "<d", np.nan, "offset"),
    ],
)
def test_impossible_headers(tmp_path, suffix, at, fields, value, cause):
    path = make(tmp_path / f"a{suffix}", evlrs=[record(b"mine", 1, bytes(99), extended=True)])
    assert_refused(patch(path, at, fields, value), cause)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("minor", "point_format", "evlrs"), [(2, 1, 0), (4, 6, 0), (4, 6, 2)])
@given(keep=st.integers(4, 600) | st.integers(-200, -1) | st.integers(600, 5000))
def test_truncation_is_found_on_opening(tmp_path_factory, suffix, minor, point_format, evlrs, keep):
    path = tmp_path_factory.getbasetemp() / f"cut{suffix}"
    make(path, minor, point_format, vlrs=[geokeys({})], evlrs=[record(b"mine", 1, b"body", True)] * evlrs)
    path.write_bytes(path.read_bytes()[:keep])
    assert_refused(path, "truncated")


def test_damage_inside_a_chunk_is_quiet_and_writes_nothing(tmp_path, capfd):
    path = patch(make(tmp_path / "a.laz", minor=2, point_format=1), 107, "<I", 300)
    with pytest.raises(PointDataError, match=r"a\.laz: damaged points"):
        write_classes(path, tmp_path / "b.laz", np.zeros(300, np.uint8))
    assert list(tmp_path.iterdir()) == [path]
    assert capfd.readouterr().err == ""


def test_chunk_table_offset_at_the_end_of_a_streamed_file(tmp_path):
    path = make(tmp_path / "a.laz")
    data = path.read_bytes()
    (start,) = struct.unpack_from("<I", data, 96)
    path.write_bytes(data + data[start : start + 8])
    assert_only_classes_change(patch(path, start, "<q", -1), tmp_path / "b.laz")


@pytest.mark.parametrize("new", [".las", ".LAZ"])
@pytest.mark.parametrize("old", SUFFIXES)
@pytest.mark.parametrize(
    ("minor", "point_format"), [(1, 0), (1, 1), (2, 2), (2, 3), (3, 4), (3, 5), *((4, f) for f in range(11))]
)
def test_only_classes_change(tmp_path, minor, point_format, old, new):
    vlrs = [
        geokeys({3072: 2154}),
        record(b"mine", 1, b"\xff\0"),
        record(b"LASF_Spec", 0, b"\2ground".ljust(16)),
    ]
    evlrs = [wkt(2154, extended=True), record(b"mine", 2, bytes(70_000), extended=True)] * (minor == 4)
    if waveform := point_format in (4, 5, 9, 10):
        evlrs.append(record(b"LASF_Spec", 65535, b"samples", extended=True))
    source = make(tmp_path / f"a{old}", minor, point_format, vlrs=vlrs, evlrs=evlrs, waveform=waveform)
    assert_only_classes_change(source, tmp_path / f"b{new}")


@pytest.mark.parametrize("new", SUFFIXES)
@pytest.mark.parametrize("old", SUFFIXES)
@pytest.mark.parametrize("n", [0, 1])
def test_tiny_files(tmp_path, n, old, new):
    source = make(tmp_path / f"a{old}", n=n, evlrs=[wkt(2154, extended=True)])
    assert_only_classes_change(source, tmp_path / f"b{new}")
    assert LasReader(tmp_path / f"b{new}").points == n


def test_laz_written_in_several_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("pv_data.io.las_writer._LAZ_CHUNKS_AT_ONCE", 2)
    assert_only_classes_change(make(tmp_path / "a.las", n=100_001), tmp_path / "b.laz")
    assert LasReader(tmp_path / "b.laz").points == 100_001


def test_waveform_item_has_the_version_that_laszip_reads(tmp_path):
    write_classes(make(tmp_path / "a.las", 3, 4), tmp_path / "b.laz", np.zeros(200, np.uint8))
    assert struct.pack("<3H", 9, 29, 1) in (tmp_path / "b.laz").read_bytes()[:400]


@pytest.mark.parametrize("point_format", [9, 10])
def test_waveforms_of_several_channels_are_written_only_as_las(tmp_path, point_format):
    source = make(tmp_path / "a.las", point_format=point_format, channels=2)
    with LasReader(source) as reader, pytest.raises(PointDataError, match="several scanner channels"):
        check_writable(reader, tmp_path / "b.laz")
    assert_only_classes_change(source, tmp_path / "b.las")


@pytest.mark.parametrize(
    ("name", "codes", "cause"),
    [
        ("b.ply", np.zeros(200, np.uint8), "must end in"),
        ("a.las", np.zeros(200, np.uint8), "already exists"),
        ("b.las", np.zeros(199, np.uint8), "needs 200 uint8"),
        ("b.las", np.zeros(200, np.int64), "needs 200 uint8"),
        ("b.las", np.full(200, 32, np.uint8), "up to 31, not 32"),
    ],
)
def test_refused_writes(tmp_path, name, codes, cause):
    source = make(tmp_path / "a.las", minor=2, point_format=1)
    with pytest.raises(PointDataError, match=cause):
        write_classes(source, tmp_path / name, codes)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_real_files(real_data, tmp_path, suffix):
    sources = [*(real_data / "formats/las").iterdir(), real_data / "lidarhd/train/coast.laz"]
    for source in sources:
        target = tmp_path / (source.name + suffix)
        assert_only_classes_change(source, target)
        with LasReader(source) as old, LasReader(target) as new:
            assert old.is_copc == ("copc" in source.name)
            assert new.crs == old.crs
            assert "copc" not in [vlr.user_id for vlr in [*new.header.vlrs, *(new.header.evlrs or [])]]
