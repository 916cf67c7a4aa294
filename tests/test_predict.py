import shutil
import struct
import subprocess
import sys

import laspy
import numpy as np
import pyproj
import pytest

from pv_data import LabelClass, Preparation
from pv_models import create_model, save_model
from pv_models.task import Task


@pytest.fixture
def label(pv3d, run, tmp_path):
    """The codes that the model gives a laspy cloud."""

    def predict(las, *options):
        name = tmp_path / str(len(list(tmp_path.iterdir())))
        las.write(name.with_suffix(".las"))
        pv3d("predict", run, name.with_suffix(".las"), "-o", name.with_suffix(".laz"), *options)
        return np.array(laspy.read(name.with_suffix(".laz")).classification)

    return predict


def test_only_the_classes_change_and_the_report_counts_them(pv3d, run, tile, tmp_path):
    report = pv3d("predict", run, tile, "-o", tmp_path / "out.laz", "--json").report
    before, after = laspy.read(tile), laspy.read(tmp_path / "out.laz")
    pairs, counts = np.unique(np.c_[before.classification, after.classification], axis=0, return_counts=True)
    assert [list(change.values()) for change in report["changes"]] == np.c_[pairs, counts].tolist()
    assert np.mean(before.classification == after.classification) > 0.9
    after.classification = before.classification
    assert after.points.array.tobytes() == before.points.array.tobytes()


def test_evaluate_scores_what_predict_writes(pv3d, run, tile, label):
    true, predicted = np.array(laspy.read(tile).classification), label(laspy.read(tile))
    ious = [100 * ((true == c) & (predicted == c)).sum() / ((true == c) | (predicted == c)).sum() for c in (2, 5, 6)]
    report = pv3d("evaluate", run, tile, "--json").report
    assert [c["iou"] for c in report["classes"]] == pytest.approx(ious)
    merged = pv3d("evaluate", run, tile, "--class", "low=2", "--class", "high=5,6", "--json").report
    assert merged["accuracy"] == pytest.approx(100 * np.mean((true == 2) == (predicted == 2)))
    assert "[red]trees" in pv3d("evaluate", run, tile).out


def test_a_new_process_writes_the_same_file(pv3d, run, tile, tmp_path):
    pv3d("predict", run, tile, "-o", tmp_path / "a.laz")
    subprocess.run([sys.executable, "-m", "pv_models", "predict", run, tile, "-o", tmp_path / "b.laz"], check=True)
    assert (tmp_path / "a.laz").read_bytes() == (tmp_path / "b.laz").read_bytes()


def test_labels_do_not_depend_on_place_order_or_old_labels(tile, label):
    las = laspy.read(tile)
    want, order = label(las), np.random.default_rng(0).permutation(len(las))
    las.points = las.points[order]
    las.X, las.Y, las.Z = las.X - 123_456_789, las.Y + 987_654_321, las.Z + 400_001
    las.classification[:] = 0
    np.testing.assert_array_equal(label(las), want[order])


def test_noise_and_withheld_points_keep_their_class_and_give_no_context(pv3d, run, tile, label, tmp_path):
    las = laspy.read(tile)
    want, points = label(las), len(las)
    las.points = las.points[np.r_[:points, :points:10]]
    extra = len(las) - points
    las.Z[points:] -= 300
    las.X[points:] -= 77
    las.classification[points:] = kept = np.resize([7, 18, 6], extra)
    las.withheld = np.r_[np.zeros(points, bool), kept == 6]
    np.testing.assert_array_equal(label(las), np.r_[want, kept])
    las.write(tmp_path / "noisy.laz")
    scores = [pv3d("evaluate", run, path, "--json").report for path in (tile, tmp_path / "noisy.laz")]
    assert scores[0] == scores[1]


def test_feet_give_the_labels_of_metres(tile, label):
    las = laspy.read(tile)
    want = label(las)
    las.header.scales = las.points.scales = las.header.scales / 0.3048
    assert np.mean(label(las, "--units", "ft") == want) > 0.995
    las.header.add_crs(pyproj.CRS.from_epsg(2222))  # Arizona East, in feet
    assert np.mean(label(las) == want) > 0.995


@pytest.mark.parametrize("xyz", [[[1, 2, 3]], [[1, 2, 3]] * 1024, [[0, 0, z] for z in range(19)], np.eye(3) * 1e6])
def test_tiny_and_degenerate_clouds(label, write_las, xyz):
    codes = label(laspy.read(write_las(np.array(xyz, float), 1)))
    assert len(codes) == len(xyz)
    assert set(codes) <= {2, 5, 6}
    assert len(np.unique(np.c_[xyz, codes], axis=0)) == len(np.unique(xyz, axis=0))  # duplicates agree


def test_a_file_of_noise_alone_is_copied(label, write_las):
    assert label(laspy.read(write_las(np.eye(3), classification=[7, 18, 7]))).tolist() == [7, 18, 7]


def test_a_bad_file_does_not_stop_the_others(pv3d, run, tile, tmp_path):
    (tmp_path / "a.laz").write_bytes(tile.read_bytes()[:5000])
    shutil.copy(tile, tmp_path / "B.LAZ")
    report = pv3d("predict", run, tmp_path, "-o", tmp_path / "out", "--json", fails=True).report
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["B.LAZ"]
    assert "a.laz" in report["failed"][0]["error"]


def test_real_files_keep_all_else(pv3d, run, real_data, tmp_path):
    sources = [real_data / "formats/las" / name for name in ("1_4_w_evlr.laz", "simple.copc.laz")]
    sources.append(real_data / "lidarhd/train/rural_3.laz")  # extra bytes, and strays over 1,360 m of height
    assert "without the COPC index" in pv3d("predict", run, *sources, "-o", tmp_path).out
    for source in sources:
        before, after = laspy.read(source), laspy.read(tmp_path / source.name)
        assert set(np.array(after.classification)) <= {2, 5, 6, 7, 18}
        after.classification = before.classification
        assert after.points.array.tobytes() == before.points.array.tobytes()


@pytest.fixture
def bad(run, tile, write_las, tmp_path, monkeypatch):
    """Work in a folder of things that go wrong."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run, "run")
    shutil.copy(tile, "tile.laz")
    shutil.copy(write_las(np.eye(3), 1), "old.las")
    laspy.create().write("none.las")
    las = laspy.read(tile)
    las.header.add_crs(pyproj.CRS.from_epsg(4326))
    las.write("degrees.las")
    old = (tmp_path / "old.las").read_bytes()
    for name, data in {
        "empty.laz": b"",
        "cut.laz": tile.read_bytes()[:-100],
        "nan.las": old[:131] + struct.pack("d", np.nan) + old[139:],
        "cut.safetensors": (run / "model.safetensors").read_bytes()[:-9],
    }.items():
        (tmp_path / name).write_bytes(data)
    model = create_model("pvcnn.scan", width=0.1, in_channels=10, num_classes=2)
    save_model(model, "bare.safetensors")
    model.task = Task((LabelClass("a", (2,)), LabelClass("b", (65,))), Preparation(20, ("colour",)))
    save_model(model, "colour.safetensors")
    shutil.copy(write_las(np.eye(3), 2), "rgb.las")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("predict run missing.laz -o out.laz", "missing.laz: no such file"),
        ("predict run empty.laz -o new/out.laz", "empty.laz: "),
        ("predict run none.las -o out.laz", "none.las: has no points"),
        ("predict run cut.laz -o out.laz", "cut.laz: truncated"),
        ("predict run nan.las -o out.laz", "nan.las: unusable scale [nan"),
        ("predict run degrees.las -o out.laz", "degrees.las: coordinates are"),
        ("predict run tile.laz -o old.las", "old.las: already exists"),
        ("predict run tile.laz -o ./run/../tile.laz", "is the input"),
        ("predict run . -o .", "is the input"),
        ("predict run tile.laz -o out.ply", "out.ply: "),
        ("predict run tile.laz old.las -o out.laz", "must be a folder"),
        ("predict run tile.laz -o old.las/out.laz", "old.las"),
        ("predict cut.safetensors tile.laz -o out.laz", "cut.safetensors: damaged"),
        ("predict tile.laz tile.laz -o out.laz", "not a pv3d model"),
        ("predict nowhere tile.laz -o out.laz", "nowhere: no such model"),
        ("predict bare.safetensors tile.laz -o out.laz", "has no classes"),
        ("predict colour.safetensors tile.laz -o out.laz", "tile.laz: has no red, green, blue"),
        ("predict colour.safetensors rgb.las -o out.laz", "holds codes up to 31, but the model writes 65"),
        ("evaluate run old.las", "old.las: no labels"),
        ("evaluate run tile.laz cut.laz", "cut.laz: truncated"),
        ("info cut.laz", "cut.laz: truncated"),
        ("train old.las -o new", "old.las: no labels"),
        ("train tile.laz cut.laz -o new", "cut.laz: truncated"),
        ("train tile.laz -o run", "run: already exists"),
        ("train tile.laz -o old.las/new", "not a directory"),
        ("train tile.laz -o new --class a=2 --class b=9", "no labels for b=9 (codes found: 2, 5, 6)"),
        ("train tile.laz -o new --fields colour", "has no red"),
        ("train tile.laz -o new --fields smell", "smell"),
        ("train tile.laz -o new --minutes 1 --steps 1", "not both"),
        ("train tile.laz -o new --minutes nan", "must be positive"),
        ("train tile.laz -o new --model pvcn.scan", "try pvcnn.scan"),
        ("train tile.laz -o new --block 0.1", "under 10 points"),
        ("info .", "name one file"),
        ("demo -o run", "run: already exists"),
    ],
)
def test_bad_input_gives_one_line_and_changes_nothing(pv3d, bad, command, cause):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in bad.rglob("*")}

    before = contents()
    assert cause in pv3d(*command.split(), fails=True).err
    assert contents() == before
