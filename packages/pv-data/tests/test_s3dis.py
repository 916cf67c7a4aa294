import math
import shutil
import subprocess
import sys
from collections import Counter, defaultdict

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pv_data import PointDataError
from pv_data.datasets import s3dis
from pv_data.datasets.s3dis import layout, prepare_rooms, read_room
from pv_data.datasets.s3dis.room import Room
from pv_data.datasets.s3dis.windows import cut_windows, even_out, find_blocks
from pv_data.synthetic_rooms import generate_blocks, generate_room, write_rooms

SMALL = {"size": (2.2, 1.7, 2.4), "density": 60}
CLASSES = "clutter ceiling floor wall beam column door window table chair sofa bookcase board"


def plain_blocks(pos, offset):
    blocks = defaultdict(list)
    for row, (x, y, _) in enumerate(pos.tolist()):
        blocks[math.floor((x + offset) / 1.5), math.floor((y + offset) / 1.5)].append(row)
    large = {key for key, rows in blocks.items() if len(rows) >= 819.2}
    for x, y in set(blocks) - large:
        for dx, dy in (0, 1), (1, 0), (0, -1), (-1, 0), (-1, 1), (1, 1), (1, -1), (-1, -1):
            if (x + dx, y + dy) in large:
                blocks[x + dx, y + dy] += blocks.pop((x, y))
                break
    return [sorted(blocks[key]) for key in sorted(blocks)]


def plain_cells(pos, rows):
    """The rows of each cell of a block, and their mean number."""
    low, cells = pos[rows].min(0).tolist(), defaultdict(list)
    for row, point in zip(rows, pos[rows].tolist(), strict=True):
        cells[tuple(math.floor((a - b) / 0.03) for a, b in zip(point, low, strict=True))].append(row)
    return list(cells.values()), len(rows) // len(cells)


def read(root, area=5):
    return read_room(*layout.find_rooms(root, [area], "here"))


def assert_same(room, other):
    for first, second in zip(room, other, strict=True):
        np.testing.assert_array_equal(first, second)


@pytest.fixture
def raw(tmp_path):
    write_rooms(tmp_path / "raw", ["Area_5/hallway_6"], **SMALL)
    return tmp_path / "raw"


@pytest.fixture
def objects(raw):
    return raw / "Area_5/hallway_6/Annotations"


@pytest.fixture
def prepared(tmp_path):
    """A room as the authors' script leaves it: points 0 to 4 in windows of four slots, and point 5 in none."""
    folder = tmp_path / "Area_5/office_1"
    folder.mkdir(parents=True)
    xyz = np.array([[0, 0, 0], [1, 0, 1], [1, 1, 2], [3, 1, 0], [4, 2, 2], [3.9, 2, 2]])
    rgb, label = np.arange(18).reshape(6, 3) * 15, np.array([2, 3, 1, 2, 1, 12])
    np.save(folder / "xyzrgb.npy", np.hstack([xyz - 7, rgb]))
    np.save(folder / "label.npy", label[:, None].astype(float))
    for name, windows in {"zero_0": [[2, 0, 1, 1]], "zero_1": [[4, 3]], "half_0": [[0], [1, 2]]}.items():
        data, labels = np.full((len(windows), 4, 9), 99.0), np.full((len(windows), 4), 7, np.int32)
        indices = np.full_like(labels, 123_456)
        for slot, rows in enumerate(windows):
            local = xyz[rows] - [*xyz[rows, :2].min(0) + 0.75, 0]
            data[slot, : len(rows)] = np.hstack([local, rgb[rows] / 255, xyz[rows] / [4, 2, 2]])
            labels[slot, : len(rows)], indices[slot, : len(rows)] = label[rows], rows
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file.update(data=data, data_num=list(map(len, windows)), label_seg=labels, indices_split_to_full=indices)
    return folder


@given(st.lists(st.sampled_from([0, 0, 3, 819, 820]), min_size=12, max_size=12), st.sampled_from([0, 0.75]))
def test_small_blocks_join_the_same_neighbour_as_in_a_plain_loop(counts, offset):
    corners = np.repeat(np.argwhere(np.ones((4, 3, 1))), counts, 0) * 1.5
    pos = np.vstack([[0, 0, 0], corners + np.random.default_rng(0).uniform(0, 0.7, corners.shape)])
    pos[1:, :2] += offset
    assert [block.tolist() for block in find_blocks(pos, offset)] == plain_blocks(pos, offset)


def test_windows_hold_what_a_plain_loop_allows():
    rng = np.random.default_rng(0)
    pos = np.vstack([[0, 0, 0], abs(rng.normal(0, [0.08, 0.08, 0.02], (20_000, 3))), rng.random((2500, 3)) * 2.4])
    pos = pos.round(3)  # which puts many points on the border of a cell
    windows, means, splits = cut_windows(pos, rng), set(), set()
    for block in plain_blocks(pos, 0) + plain_blocks(pos, 0.75):
        cells, mean = plain_cells(pos, block)
        total = sum(max(len(cell), mean) for cell in cells)
        count = math.ceil(total / 8192)
        size = math.ceil(total / count)
        parts, centres = zip(*(next(windows) for _ in range(count)), strict=True)
        assert list(map(len, parts)) == [size] * (count - 1) + [total - size * (count - 1)]
        rows = np.concatenate(parts)
        assert np.array_equal(centres, [pos[rows, :2].min(0) + 0.75] * count)
        copies = Counter(rows.tolist())
        for cell in cells:
            assert sum(copies[row] for row in cell) == max(len(cell), mean)
            assert max(copies[row] for row in cell) <= math.ceil(mean / len(cell))
        assert all(abs(pos[part].mean(0) - pos[rows].mean(0)).max() < 0.05 for part in parts)  # each is a fair sample
        means.add(mean), splits.add(count)
    assert next(windows, None) is None
    assert min(means) == min(splits) == 1
    assert min(max(means), max(splits)) > 2


def test_a_thin_cell_is_repeated_then_cut_at_random():
    # Cells of 3 and 5 points have a mean of 4. Of the 15 ways to keep 4 of 6 copies, 3 leave a point out.
    points = np.zeros((3, 8000))
    points[2] = np.arange(2000).repeat([3, 5] * 1000) * 0.06 + 0.01
    points[2, 0] = 0
    copies = np.bincount(even_out(points, np.random.default_rng(0)), minlength=8000).reshape(-1, 8)
    assert (copies[:, 3:] == 1).all()
    assert (copies[:, :3].sum(1) == 4).all()
    np.testing.assert_allclose((copies[:, :3] == 0).mean(0), 1 / 15, atol=0.025)


def test_channels_worked_by_hand(tmp_path):
    folder = tmp_path / "Area_1/office_1/Annotations"
    folder.mkdir(parents=True)
    (folder / "board_1.txt").write_text("10 -5 1 255 0 51\n")
    (folder / "door_12.txt").write_text("10.5 -4.75 1 0 102 0\n")
    (folder / "stairs_1.txt").write_text("0 -9 0 1 1 1\n")
    room = read(tmp_path, 1)
    pos, feat = room.inputs(0, np.arange(2))
    assert room.label.tolist() == [12, 6]
    assert pos.dtype == feat.dtype == np.float32
    np.testing.assert_allclose(pos, [[-0.75, -0.75, 0], [-0.25, -0.5, 0]])
    np.testing.assert_allclose(feat, [[1, 0, 0.2, 0, 0, 0], [0, 0.4, 0, 1, 1, 0]])


def test_a_raw_room_is_read_whole_with_its_stray_character(raw, objects):
    assert (objects / "ceiling_1.txt").read_bytes().count(b"\0") == 1
    made = generate_room(seed=0, **SMALL)
    names = sorted(made.keys() - {"stairs_1"})
    table, room = np.concatenate([made[name] for name in names]), read(raw)
    np.testing.assert_allclose(room.pos, table[:, :3] - table[:, :3].min(0), atol=1e-6)
    assert np.array_equal(room.colour, table[:, 3:])
    assert room.label.tolist() == [CLASSES.split().index(name.split("_")[0]) for name in names for _ in made[name]]
    assert len(set(room.label)) == 13


@pytest.mark.parametrize(
    ("room", "line", "colour"),
    [
        ("hallway_6", "22.350 6.692 3.048 185\x00187 182", [185, 187, 182]),
        ("office_19", "1.000000 2.000000 3.000000 101.000000 102.000000 103.0\x100000", [101, 102, 103]),
    ],
)
def test_the_stray_characters_of_both_releases_are_mended_only_where_they_occur(tmp_path, room, line, colour):
    path = tmp_path / "Area_5" / room / "Annotations/ceiling_1.txt"
    path.parent.mkdir(parents=True)
    path.write_text(f"0 0 0 1 2 3\n{line}\n")
    assert read(tmp_path).colour.tolist() == [[1, 2, 3], colour]
    path.rename(path.with_name("wall_1.txt"))
    with pytest.raises(PointDataError, match=r"wall_1\.txt: line 2:"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2 3 4 5 6\n1 2 3 4 five 6\n", "line 2:"),
        ("1 2 3 4 5 6\n\n1 2 3 4\n", "line 3:"),
        ("1 2 3 4 5 6\n" + "\0" * 12 + "\n", "line 2:"),
        ("1 2 nan 4 5 6\n", "line 1:"),
        ("1 2 3 4 5 6\n1 2 3 0.1 0.2 0.3\n", "point 2: expected a colour"),
        ("1 2 3 4 5 256\n", "point 1: expected a colour"),
        ("", "holds no points"),
    ],
)
def test_any_other_fault_names_its_file_and_line(raw, objects, text, cause):
    (objects / "ceiling_1.txt").write_text(text)
    with pytest.raises(PointDataError, match=rf"ceiling_1\.txt: {cause}"):
        read(raw)


def test_a_room_in_millimetres_is_refused(raw, objects):
    (objects / "wall_1.txt").write_text("0 0 0 1 1 1\n5000 0 0 1 1 1\n")
    with pytest.raises(PointDataError, match=r"hallway_6: spans .* metres"):
        read(raw)


def test_letter_case_line_ends_and_litter_change_nothing(raw, objects):
    clean = read(raw)
    for path in list(objects.iterdir()):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n").replace(b" ", b"\t") + b"\r\n")
    for path in objects / "wall_1.txt", objects / "ceiling_1.txt":
        path.rename(path.with_name(path.name.upper()))
    for folder in objects, *objects.parents[:3]:
        for name in "._wall_1.txt", ".DS_Store", "Icon":
            (folder / name).write_bytes(b"\0\5\x16\7")
    for folder in objects, *objects.parents[:2]:
        folder.rename(folder.with_name(folder.name.upper()))
    assert_same(read(raw), clean)


def test_the_authors_blocks_give_their_own_channels_without_the_stale_rows(prepared):
    room = read(prepared.parents[1])
    assert [room.window(index).tolist() for index in range(4)] == [[2, 0, 1, 1], [4, 3], [0], [1, 2]]
    assert room.label.tolist() == [2, 3, 1, 2, 1, 12]
    for index, (name, slot) in enumerate([("zero_0", 0), ("zero_1", 0), ("half_0", 0), ("half_0", 1)]):
        rows = room.window(index)
        with h5py.File(prepared / f"{name}.h5") as file:
            np.testing.assert_allclose(np.hstack(room.inputs(index, rows)), file["data"][slot, : len(rows)], atol=1e-6)


def test_a_point_in_no_window_joins_the_nearest(prepared):
    assert [rows.tolist() for rows in read(prepared.parents[1]).covering()] == [[2, 0, 1, 1], [4, 3, 5], [0], [1, 2]]


def test_a_window_is_drawn_with_replacement_only_when_it_is_too_small(prepared):
    room, rng = read(prepared.parents[1]), np.random.default_rng(0)
    assert all(sorted(room.draw(1, 2, rng)) == [3, 4] for _ in range(20))
    assert Counter(room.draw(1, 50, rng)).keys() == {3, 4}


def replace(name, value):
    def change(path):
        with h5py.File(path, "r+") as file:
            del file[name]
            if value is not None:
                file[name] = value

    return change


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-20])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("half_0.h5", lambda path: path.unlink(), "office_1: lacks half_0.h5"),
        ("zero_0.h5", lambda path: path.unlink(), "office_1: lacks zero_0.h5"),
        ("label.npy", lambda path: path.unlink(), "office_1: lacks label.npy"),
        ("label.npy", lambda path: np.save(path, np.array([print] * 6)), "label.npy: is cut short, or not a NumPy"),
        ("label.npy", lambda path: np.save(path, np.full(6, 13)), "label.npy: expected a label from 0 to 12"),
        ("label.npy", lambda path: np.save(path, np.zeros(6)), "zero_0.h5: does not match"),
        ("xyzrgb.npy", cut_short, "xyzrgb.npy: is cut short"),
        ("xyzrgb.npy", lambda path: path.write_bytes(b""), "xyzrgb.npy: is cut short"),
        ("xyzrgb.npy", lambda path: np.save(path, np.zeros((6, 3))), "xyzrgb.npy: expected rows of 6"),
        ("xyzrgb.npy", lambda path: np.save(path, np.load(path)[::-1]), "zero_0.h5: does not match"),
        ("zero_1.h5", cut_short, "zero_1.h5: cannot be read as HDF5"),
        ("zero_1.h5", replace("data_num", None), "zero_1.h5: lacks the datasets data_num"),
        ("zero_1.h5", replace("data_num", [5]), "zero_1.h5: expected windows"),
        ("zero_1.h5", replace("data_num", [3]), "zero_1.h5: does not match"),
        ("zero_1.h5", replace("data", np.zeros((1, 4, 6))), "zero_1.h5: expected windows"),
    ],
)
def test_damaged_blocks_are_refused(prepared, name, change, message):
    change(prepared / name)
    with pytest.raises(PointDataError, match=message):
        read(prepared.parents[1])


def test_what_is_missing_is_named(raw, objects):
    (raw / "Area_2").mkdir()
    with pytest.raises(PointDataError, match="has no rooms of Area_1, Area_2, needed here"):
        layout.find_rooms(raw, [1, 2, 5], "here")
    shutil.rmtree(objects)
    with pytest.raises(PointDataError, match="hallway_6: has no Annotations"):
        read(raw)
    objects.mkdir()
    with pytest.raises(PointDataError, match="Annotations: holds no objects"):
        read(raw)


def test_the_release_has_its_published_numbers_of_rooms():
    assert [len(layout.released(area)) for area in range(1, 7)] == [44, 40, 23, 49, 68, 48]


def test_preparation_resumes_by_room_and_repeats_exactly(raw, tmp_path, monkeypatch):
    monkeypatch.setenv("PV3D_CACHE", str(tmp_path / "cache"))
    write_rooms(raw, ["Area_5/office_1"], seed=1, **SMALL)
    rooms, built = layout.find_rooms(raw, [5], "here"), []
    monkeypatch.setattr(s3dis, "read_room", lambda files: built.append(files.folder.name) or read_room(files))
    text = (wall := rooms[1].folder / "Annotations/wall_1.txt").read_text()
    wall.write_text("?")
    with pytest.raises(PointDataError):
        prepare_rooms(raw, rooms)
    wall.write_text(text)
    cached = prepare_rooms(raw, rooms)
    assert built == ["hallway_6", "office_1", "office_1"]
    for item, files in zip(cached, rooms, strict=True):
        assert_same(Room(**item), read_room(files))


def test_generated_blocks_look_like_training_samples_and_need_no_file_library():
    pos, feat = generate_blocks(3, 100)
    assert (pos.shape, feat.shape) == ((3, 100, 3), (3, 100, 6))
    assert -0.75 <= pos[..., :2].min() < pos[..., :2].max() < 0.8
    assert 0 <= feat.min() < feat.max() <= 1
    code = "import sys, pv_data.synthetic_rooms; assert not {'laspy', 'h5py'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
