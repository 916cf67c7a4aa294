import json
import signal
import subprocess
import sys

import laspy
import numpy as np
import pytest

from pv_models import load_model


def test_the_run_folder_describes_itself(pv3d, run):
    report = json.loads((run / "report.json").read_text())
    assert report["steps"] == 60
    assert report["validation"]["miou"] > 70
    info = pv3d("info", run, "--json").report
    assert (info["block_m"], info["fields"]) == (20, ["returns", "intensity"])
    assert info["classes"][1] == {"name": "[red]trees", "codes": [5, 3, 4]}


def test_steps_repeat_exactly_from_the_seed(pv3d, tile, tmp_path):
    for name, seed in ("a", 3), ("b", 3), ("c", 4):
        pv3d("train", tile, "-o", tmp_path / name, "--steps", 4, "--seed", seed, "--width", 0.25)
    a, b, c = ((tmp_path / name / "model.safetensors").read_bytes() for name in "abc")
    assert a == b != c


def test_choices_come_from_the_data_and_are_printed(pv3d, tile, write_las, tmp_path):
    las = laspy.read(tile)
    las.classification[::7], las.classification[1::50] = 0, 65
    las.write(tmp_path / "mixed.laz")
    one_point = write_las(np.ones((1, 3)), classification=[2])
    out = pv3d("train", tmp_path, one_point, "-o", tmp_path / "run", "--minutes", 0.02, "--ignore", 5).out
    assert [c.codes for c in load_model(tmp_path / "run").task.classes] == [(2,), (6,), (65,)]
    for line in "Classes:      ground=2", "Block size:", "position, returns, intensity", "Validation:":
        assert line in out


def test_ignored_codes_do_not_count(pv3d, tile, tmp_path):
    las = laspy.read(tile)
    for code in 0, 1:
        las.classification[np.arange(len(las)) % 10 > 0] = code
        las.write(path := tmp_path / f"{code}.laz")
        pv3d("train", path, "-o", tmp_path / str(code), "--steps", 3, "--ignore", "0,1", "--width", 0.25)
    assert (tmp_path / "0/model.safetensors").read_bytes() == (tmp_path / "1/model.safetensors").read_bytes()


@pytest.mark.parametrize("extent", [[0, 0, 0], [30, 0, 0], [30, 30, 0]])
def test_degenerate_clouds_train(pv3d, write_las, tmp_path, extent):
    xyz = np.random.default_rng(0).uniform(0, extent, (1024, 3))
    path = write_las(xyz, classification=np.resize([2, 6], 1024))
    pv3d("train", path, "-o", tmp_path, "--steps", 3, "--width", 0.25)
    assert pv3d("evaluate", tmp_path, path, "--json").report["points"] == 1024


def test_a_rare_class_is_learnt(pv3d, write_las, tmp_path):
    def scene(seed):
        random = np.random.default_rng(seed)
        ground = random.uniform(0, [70, 70, 0.1], (50_000, 3))
        wire = np.linspace([*random.uniform(5, 20, 2), 8], [*random.uniform(40, 65, 2), 8], 100)
        return write_las(np.vstack([ground, wire]), classification=np.repeat([2, 14], [50_000, 100]))

    pv3d("train", scene(0), "-o", tmp_path, "--steps", 50, "--width", 0.5)
    assert pv3d("evaluate", tmp_path, scene(1), "--json").report["classes"][1]["iou"] > 80


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stopped_run_fails_and_leaves_nothing(tile, tmp_path, stop):
    code = f"""
import signal
from pv_models import cli, fitting
signal.signal(signal.SIGINT, signal.default_int_handler)
fitting.Segmenting.on_train_batch_start = lambda *_: signal.raise_signal({stop})
cli.main()
"""
    done = subprocess.run([sys.executable, "-c", code, "train", tile, "-o", tmp_path / "run"], capture_output=True)
    assert (done.returncode, done.stderr) == (128 + stop, b"")
    assert not list(tmp_path.iterdir())


def test_a_preset_of_other_data_is_pointed_out(pv3d, tile, tmp_path):
    done = pv3d("train", tile, "-o", tmp_path, "--model", "pvcnn.s3dis", "--width", 0.125, "--steps", 1)
    assert "is made for s3dis" in done.err
    assert "pvcnn.scan is made for them" in done.err


@pytest.mark.parametrize("model", ["pids.semantickitti", "minkunet", "salsanext"])
def test_a_preset_in_metres_is_refused(pv3d, tile, tmp_path, model):
    error = pv3d("train", tile, "-o", tmp_path / "run", "--model", model, "--steps", 1, fails=True).err
    assert "has its sizes in metres, but on LAS files they must be in block sides; try kpconv.scan, pids.scan" in error


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"family": "kpconv", "cell": 0}', "cell must be positive"),
        ('{"family": "spvcnn", "voxel": "fine"}', "its voxel is wrong"),
        ('{"family": "pvcnn", "point": [100000000]}', "the limit is 500,000,000"),
        ('{"family": "pvcnn", "point": [9000000000000000000]}', "overflow"),
    ],
)
def test_a_wrong_description_is_named(pv3d, tile, tmp_path, text, cause):
    (path := tmp_path / "net.json").write_text(text)
    error = pv3d("train", tile, "-o", tmp_path / "run", "--model", path, fails=True).err
    assert error.startswith(f"error: {path}: ")
    assert cause in error
