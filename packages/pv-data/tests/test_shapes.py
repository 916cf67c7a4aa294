import io
import tarfile

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pv_data import PointDataError
from pv_data.datasets.modelnet import CLASSES, ModelNetDownload, release_of
from pv_data.datasets.shapes import read_shape
from pv_data.datasets.shapes.folders import find_classes
from pv_data.datasets.shapes.lists import read_point_list
from pv_data.datasets.shapes.meshes import read_off, sample_surface

SQUARE = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n"
TOWER = np.array([[0, 0, -1], [0, 0, 1], [0, 0.5, 0], [0, -0.5, 0]])


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PV3D_CACHE", str(tmp_path / ".cache"))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        f"OFF\n4 2 0\n{SQUARE}3 0 1 2\n3 0 2 3\n",
        f"OFF4 2 0\n{SQUARE}3 0 1 2\n3 0 2 3",
        f"\ufeff# by a tool\r\nOFF 4 1\r\n\r\n{SQUARE}4 0 1 2 3 255 0 0  # red\r\n",
        "COFF\n4 1 0\n" + SQUARE.replace("\n", " 9 9 9 9\n") + "4\t0\t1\t2\t3\n",
    ],
)
def test_a_mesh_as_tools_write_it(tmp_path, text):
    vertices, triangles = read_off(write(tmp_path / "m.off", text))
    assert (vertices.tolist(), triangles.tolist()) == (np.loadtxt(io.StringIO(SQUARE)).tolist(), [[0, 1, 2], [0, 2, 3]])


def test_points_are_spread_by_area():
    vertices = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [3, 0, 1], [0, 1, 1]], float)
    pos = sample_surface(vertices, np.arange(6).reshape(2, 3), 40_000, np.random.default_rng(0))
    upper = pos[:, 2] > 0.5
    assert upper.mean() == pytest.approx(0.75, abs=0.01)
    assert (pos[~upper, :2].sum(1) < 0.5).mean() == pytest.approx(0.25, abs=0.02)
    assert pos[upper].mean(0) == pytest.approx([1, 1 / 3, 1], abs=0.02)


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2 3\n4 -5 6\n",
        "2\r\n1.5\t2\t3\t9\r\n\r\n4\t-5\t6\t9",
        "\ufeffScan of 2024\n\nX (m),Y (m),Z (m),kind\n1.5, 2, 3, a b\n4, -5, 6, c\n,,,\n",
        ",z,x,y\n0,3,1.5,2\n1,6,4,-5\n",
        '"x";"y";"z"\n"1,5";"2";"3"\n"4";"-5";"6"\n',
        "1,5\t2\t3\n4\t-5\t6\n",
        "x,y,z,note\n1.5,2,3,\n4,-5,6,\n",
        "//X Y Z R\n2\n1.5 2 3 0\n# a remark\n4 -5e0 6 0\n",
        "point name\tx\ty\tz\npost 1\t1.5\t2\t3\npost 2\t4\t-5\t6\n",
    ],
)
def test_a_list_as_people_save_it(tmp_path, text):
    assert read_point_list(write(tmp_path / "p.csv", text)).tolist() == [[1.5, 2, 3], [4, -5, 6]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.off", "", "does not begin with OFF"),
        ("m.off", f"OFF\n4 2 0\n{SQUARE}3 0 1 2\n", "announces 4 vertices and 2 faces, but has 5 lines"),
        ("m.off", "OFF\n999999999999 0 0\n", "announces 999,999,999,999 vertices"),
        ("m.off", f"OFF\n4 2 0\n{SQUARE}3 0 1 2\n3 0 2", "line 8: expected a number of corners"),
        ("m.off", f"OFF\n4 1 0\n{SQUARE}1e12 0 1 2", "line 7: expected a number of corners"),
        ("m.off", f"OFF\n4 1 0\n{SQUARE}3 1 2 4", "line 7: the vertices are numbered 0 to 3"),
        ("m.off", "OFF\n1 0 0\n0 nan 0", "line 3: expected a vertex"),
        ("m.off", "OFF\n0 0 0\n", "has no points"),
        ("p.xyz", "", "has no points"),
        ("p.xyz", "1 2 3\n\n4 5", "line 3: expected x, y and z"),
        ("p.xyz", "1 2\n4 5", "line 1: expected x, y and z"),
        ("p.xyz", "nan nan nan\n4 5 6", "line 1: expected x, y and z"),
        ("p.xyz", "1,5 2,5 3,5", "line 1: expected x, y and z"),
        ("p.xyz", "1 2 3".encode("utf-16"), "save it as UTF-8"),
        ("p.xyz", "1,234\t2\t3", "line 1: expected x, y and z"),
        ("p.csv", "#DIV/0!,2,3,4\n1,2,3,4", "line 1: expected x, y and z"),
        ("p.pts", "3\n1 2 3\n4 5 6\n", "line 1 announces 3 points, but 2 follow"),
        ("p.csv", "x,y,z\n1,5,2,5,3,5", "line 1 names 3 columns, but the points have 6"),
        ("p.csv", "id,east,north,up\n1,2,3,4", "name three of them x, y and z"),
        ("p.csv", ",0,1,2\n0,2,3,4", "name three of them x, y and z"),
        ("p.npy", npy(np.zeros((9, 3)))[:-8], "is cut short"),
        ("p.npy", npy(np.array([{}])), "not a NumPy array of numbers"),
        ("p.npy", npy(np.zeros((3, 100))), "a row of x, y, z for each point"),
        ("p.npy", npy(np.array([[0, np.inf, np.nan]])), "2 coordinates are not finite"),
        ("p.ply", "ply", "is not a shape"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 6 else "",
)
def test_a_bad_shape_is_named(tmp_path, name, content, cause):
    with pytest.raises(PointDataError, match=f"{name}: .*{cause}"):
        read_shape(write(tmp_path / name, content))


@given(st.sampled_from([".off", ".csv"]), st.integers(0, 50), st.text('0 1-.,;"\n\tex#', max_size=6))
def test_a_damaged_file_gives_points_or_a_message(tmp_path_factory, suffix, at, noise):
    text = f"OFF\n4 1 0\n{SQUARE}4 0 1 2 3\n" if suffix == ".off" else "x,y,z\n" + SQUARE.replace(" ", ",")
    try:
        pos = read_shape(write(tmp_path_factory.getbasetemp() / f"damaged{suffix}", text[:at] + noise + text[at + 1 :]))
    except PointDataError:
        return
    assert np.linalg.norm(pos, axis=1).max() == pytest.approx(1)


def test_every_format_gives_the_same_shape_wherever_it_lies(tmp_path, write_las):
    far = TOWER * 0.02 + [700_000, 6_600_000, 50]
    np.savetxt(tmp_path / "p.xyz", far, "%.2f")
    write(tmp_path / "m.off", "OFF\n4 0 0\n" + (tmp_path / "p.xyz").read_text())
    for path in tmp_path / "p.xyz", tmp_path / "m.off", write(tmp_path / "p.npy", npy(far)), write_las(far):
        np.testing.assert_allclose(read_shape(path), TOWER, atol=1e-6)
    assert read_shape(write(tmp_path / "large.npy", npy(np.ones((10_001, 6), "i2")))).tolist() == [[0] * 3] * 10_000


def test_class_folders_in_each_arrangement(tmp_path):
    for name in "a/1.xyz", "a/Test/2.OFF", "train/b/3.npy", "val/b/4.laz", "a/.5.xyz", "a/6.png", "train/7.xyz":
        write(tmp_path / name, "")
    found = {s: {c: [p.stem for p in paths] for c, paths in own.items()} for s, own in find_classes(tmp_path).items()}
    assert found == {"train": {"a": ["1"], "b": ["3"]}, "test": {"a": ["2"]}, "val": {"b": ["4"]}}


def write_release(root, release):
    """A night stand to train on and an xbox to test, both upright."""
    lying = TOWER[:, [0, 2, 1]] * [1, 1, -1]
    for split, name in ("train", "night_stand"), ("test", "xbox"):
        if release == "meshes":
            rows = "".join(f"{x} {y} {z}\n" for x, y, z in TOWER)
            write(root / name / split / f"{name}_0001.off", f"OFF4 0 0\n{rows}")
        elif release == "text":
            write(root / f"modelnet40_{split}.txt", f"{name}_0001\r\n")
            write(root / name / f"{name}_0001.txt", "".join(f"{x},{y},{z},0,1,0\n" for x, y, z in lying))
        else:
            write(root / "shape_names.txt", "\n".join(CLASSES[40]))
            write(root / f"{split}_files.txt", f"data/modelnet40_ply_hdf5_2048/ply_data_{split}0.h5\n")
            with h5py.File(root / f"ply_data_{split}0.h5", "w") as file:
                file["data"], file["label"] = lying[None].astype("f4"), np.uint8([[23 if split == "train" else 39]])
    return root


@pytest.mark.parametrize("release", ["meshes", "text", "hdf5"])
def test_the_releases_give_the_same_shapes(tmp_path, release):
    download = ModelNetDownload(write_release(tmp_path / "ModelNet40", release))
    [train], [test] = download.shapes("train"), download.shapes("test")
    assert (download.release, train["class"], test["class"]) == (release, "night_stand", "xbox")
    np.testing.assert_allclose(test["pos"], TOWER)


def test_a_few_of_its_classes_under_another_name_are_not_modelnet(tmp_path):
    assert release_of(write_release(tmp_path / "furniture", "meshes")) is None


@pytest.mark.parametrize(
    ("release", "name", "content", "cause"),
    [
        ("meshes", "xbox/test/xbox_0001.off", None, "has no test shapes"),
        ("text", "xbox/xbox_0001.txt", None, "lacks 1 of the files in modelnet40_test.txt, such as xbox"),
        ("text", "modelnet40_test.txt", None, "modelnet40_test.txt: no such file"),
        ("text", "modelnet40_test.txt", "xbox_/../../a", "is not CLASS_NUMBER"),
        ("text", "modelnet40_train.txt", "xbox_0001", "lists 1 test shapes"),
        ("hdf5", "ply_data_test0.h5", None, "lacks 1 of the files in test_files.txt"),
        ("hdf5", "ply_data_test0.h5", "\x89HDF", "cannot be read as HDF5"),
        ("hdf5", "shape_names.txt", "bed", "labels from 0 to 0"),
    ],
)
def test_a_partial_download_is_refused(tmp_path, release, name, content, cause):
    root = write_release(tmp_path / "ModelNet40", release)
    (root / name).unlink() if content is None else write(root / name, content)
    with pytest.raises(PointDataError, match=cause):
        ModelNetDownload(root).shapes("test")


def test_real_meshes(real_data, tmp_path):
    with tarfile.open(real_data / "modelnet/modelnet_off.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    glued, regular = (tmp_path / f"ModelNet{size}/bathtub/train/bathtub_0002.off" for size in (40, 10))
    assert glued.read_text().startswith("OFF700 664 0")
    assert [[len(part) for part in read_off(path)] for path in (glued, regular)] == [[700, 664]] * 2
    shapes = ModelNetDownload(tmp_path / "ModelNet40").shapes("train")
    assert [(shape["class"], len(shape["pos"])) for shape in shapes][:2] == [("airplane", 10_000), ("bathtub", 10_000)]
    assert len(ModelNetDownload(tmp_path / "ModelNet10").classes) == 10
