"""The commands on a real GPU."""

import json
from itertools import count

import laspy
import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]


def test_labels_repeat_and_are_those_of_the_cpu(pv3d, run, tile, tmp_path):
    codes = []
    for name, device in ("auto", "cuda:0"), ("cuda", "cuda:0"), ("cpu", "cpu"):
        report = pv3d("predict", run, tile, "-o", tmp_path / f"{name}.laz", "--device", name, "--json").report
        assert (report["device"], report["notices"]) == (device, [])
        codes.append(np.array(laspy.read(tmp_path / f"{name}.laz").classification))
    np.testing.assert_array_equal(codes[0], codes[1])
    assert np.mean(codes[0] == codes[2]) > 0.999


def test_the_gpu_learns(run):
    report = json.loads((run / "report.json").read_text())
    assert report["device"] == "cuda:0"
    assert report["validation"]["miou"] > 70


@pytest.mark.parametrize("model", ["kpconv.scan", "pvcnn.scan", "pvcnn.shapenet"])
def test_steps_repeat_exactly(pv3d, tile, tmp_path, model):
    for name in "ab":
        pv3d("train", tile, "-o", tmp_path / name, "--model", model, "--steps", 4, "--width", 0.25, "--device", "cuda")
    assert (tmp_path / "a/model.safetensors").read_bytes() == (tmp_path / "b/model.safetensors").read_bytes()
    assert not torch.are_deterministic_algorithms_enabled()


def test_training_survives_a_gpu_that_fills_up(pv3d, tile, tmp_path):
    steps = count(1)

    def fill(*_):
        if next(steps) == 2:
            torch.cuda.empty_cache()
            torch.cuda.set_per_process_memory_fraction(0.0)

    try:
        with register_optimizer_step_post_hook(fill):
            report = pv3d("train", tile, "-o", tmp_path, "--steps", 4, "--device", "cuda", "--json").report
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert report["steps"] == 4
    assert "out of memory on cuda:0" in report["notices"][0]


def test_profile(pv3d):
    args = "profile", "pvcnn.s3dis", "--width", 0.25, "--clouds", 2, "--repeats", 1, "--json", "--device"
    gpu, cpu = (pv3d(*args, name).report for name in ("cuda", "cpu"))
    assert gpu["device"] == "cuda:0"
    assert gpu["multiply_adds"] == pytest.approx(cpu["multiply_adds"], rel=0.01)
    assert gpu["peak_mb"] > 2 * 4096 * 256 * 4 / 1e6  # the widest layer's output


def test_an_index_past_the_last_gpu(pv3d):
    assert "only cuda:0" in pv3d("demo", "--device", f"cuda:{torch.cuda.device_count()}", fails=True).err
