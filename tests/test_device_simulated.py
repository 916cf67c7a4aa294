"""The commands on a simulated GPU, which shows wrong devices and runs out of memory."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import laspy
import numpy as np
import pytest
import torch

from pv_data import generate_tile
from pv_models import load_model
from tests import foreign
from tests.test_shapenet import TINY, write_download


@pytest.fixture(scope="module")
def there():
    """there(function, ...) calls it in a process that has the simulated GPU."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), foreign.install) as pool:
        yield lambda function, *args, **kwargs: pool.submit(function, *args, **kwargs).result()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    generate_tile(path := tmp_path_factory.mktemp("small") / "small.laz", seed=9, size=30, density=2)
    return path


@pytest.fixture(scope="module")
def train(there, small, tmp_path_factory):
    def run(*args, **memory):
        folder = tmp_path_factory.mktemp("run")
        done = there(foreign.command, "train", small, "-o", folder, "--steps", 3, "--width", 0.25, *args, **memory)
        done.files = list(folder.iterdir())
        done.state = done.files and load_model(folder).state_dict()
        return done

    return run


@pytest.fixture(scope="module")
def predict(there, run, small, tmp_path_factory):
    def label(*args, **memory):
        out = tmp_path_factory.mktemp("labelled") / "out.laz"
        done = there(foreign.command, "predict", run, small, "-o", out, *args, **memory)
        done.codes = np.array(laspy.read(out).classification)
        return done

    return label


@pytest.fixture(scope="module")
def trained(train):
    return {device: train("--device", device) for device in ("cpu", "cuda")}


@pytest.fixture(scope="module")
def labelled(predict):
    return {device: predict("--device", device) for device in ("cpu", "auto")}


def weight_error(got, want):
    """Of nearly all weights. Adam turns the rounding in a gradient of about zero into a whole step, of 3e-3."""
    return torch.cat([(got[key] - want[key]).flatten() for key in want if key.endswith("weight")]).abs().quantile(0.9)


def test_training_follows_the_cpu_with_deterministic_algorithms(trained):
    cpu, gpu = trained.values()
    assert (cpu.report["device"], cpu.peak, cpu.deterministic) == ("cpu", 0, {False})
    assert (gpu.report["device"], gpu.report["notices"], gpu.deterministic) == ("lazy:0", [], {True})
    assert weight_error(gpu.state, cpu.state) < 2e-5


def test_training_halves_its_batch(train, trained):
    done = train("--device", "cuda", free=0.7 * trained["cuda"].peak)
    assert (done.report["device"], done.report["steps"]) == ("lazy:0", 3)
    assert done.report["notices"] == ["out of memory on lazy:0; carrying on with the batch halved to 2"]
    assert {int(value) for key, value in done.state.items() if key.endswith("tracked")} == {3}


def test_failed_steps_leave_no_trace(train, trained):
    done = train(free=0.1 * trained["cuda"].peak)  # enough for some layers to take their statistics
    assert (done.report["device"], len(done.report["notices"])) == ("cpu", 3)
    torch.testing.assert_close(done.state, trained["cpu"].state, rtol=0, atol=0)


def test_training_that_has_begun_leaves_even_a_named_gpu_with_its_optimizer(train, trained):
    done = train("--device", "cuda", free=0, after=1)
    assert (done.report["device"], done.report["steps"]) == ("cpu", 3)
    assert weight_error(done.state, trained["cpu"].state) < 2e-5


def test_training_that_cannot_begin_on_a_named_gpu_fails(train):
    done = train("--device", "cuda", free=5000)  # part of the weights
    assert done.code.startswith("error: out of memory: one block does not fit on lazy:0")
    assert "--device cpu" in done.code
    assert not done.files


def test_labels_are_those_of_the_cpu(labelled):
    cpu, gpu = labelled.values()
    assert (cpu.report["device"], cpu.peak, gpu.report["device"]) == ("cpu", 0, "lazy:0")
    assert len(set(cpu.codes)) > 1
    assert np.mean(gpu.codes == cpu.codes) > 0.999


@pytest.mark.parametrize(("share", "device"), [(0.7, "lazy:0"), (0.001, "cpu")])
def test_labelling_retreats(predict, labelled, share, device):
    done = predict(free=share * labelled["auto"].peak)
    assert done.report["device"] == device
    assert done.err.count("notice: ") == len(done.report["notices"]) > 0
    assert np.mean(done.codes == labelled["cpu"].codes) > 0.999


def test_a_file_too_large_for_a_named_gpu_fails_alone(there, run, write_las, tmp_path):
    tiny = write_las(np.eye(3))
    args = "predict", run, tiny, "--device", "cuda", "-o"
    free = there(foreign.command, *args, tmp_path / "alone.las").peak
    dense = write_las(np.random.default_rng(0).uniform(0, 10, (20_000, 3))).rename(tmp_path / "dense.las")
    done = there(foreign.command, *args, tmp_path / "out", dense, free=free)
    assert (done.code, [path.name for path in (tmp_path / "out").iterdir()]) == (1, [tiny.name])
    assert "dense.las: out of memory: one block does not fit" in done.report["failed"][0]["error"]


def test_a_model_is_saved_the_same_from_any_device(there, run, tmp_path):
    there(foreign.save_from_there, run, tmp_path / "model.safetensors")
    assert (tmp_path / "model.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()


def test_the_profiler_waits_for_the_device_and_reads_its_memory(there):
    table = there(foreign.profile_three_layers)
    assert table.computation_ms.to_dict() == {"(model)": 0, "0": 1000, "1": 1000, "2": 0}
    assert table.attrs["latency_ms"] == 2000
    assert table.peak_mb[["0", "1", "2"]].tolist() == [4, 5, 1]


def test_profile_command(there, tmp_path):
    args = "profile", "pvcnn.shapenet", "--width", 0.125, "--resolution", 0.25, "--points", 100, "--clouds", 1
    full = there(foreign.command, *args, "--csv", tmp_path / "layers.csv", free=1e5)
    assert full.code.startswith("error: out of memory: the work does not fit on lazy:0")
    assert not list(tmp_path.iterdir())
    cpu, gpu = (there(foreign.command, *args, "--repeats", 1, "--device", name).report for name in ("cpu", "cuda"))
    assert (gpu["device"], gpu["multiply_adds"]) == ("lazy:0", cpu["multiply_adds"])


def test_a_recipe_trains_and_scores_as_on_the_cpu(there, tmp_path):
    args = "train", write_download(tmp_path / "data"), *TINY, "--steps", 2, "--mutual", "--set", "dropout=[0,0,0]"
    cpu, gpu = (there(foreign.command, *args, "-o", tmp_path / name, "--device", name) for name in ("cpu", "cuda"))
    assert (gpu.report["device"], gpu.deterministic) == ("lazy:0", {True})
    assert weight_error(*(load_model(tmp_path / name).state_dict() for name in ("cpu", "cuda"))) < 2e-5
    assert gpu.report["instance_miou"] == pytest.approx(cpu.report["instance_miou"], abs=1)
