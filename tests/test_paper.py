"""The parts of the paper's analyses. `python -m benchmarks.paper --quick` runs them whole."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks.paper import __main__ as command
from benchmarks.paper import abstraction, branches, cost, kitti, output, published, study, voxels
from benchmarks.plain import flat
from pv_models import create_model
from pv_models.devices import CPU
from tests.test_shapenet import write_download


def test_the_published_tables_give_the_gains_that_the_paper_marks():
    def gains(name, ours):
        rows = {row["row"]: row for row in published.FIGURES[name]}
        return [rows["PointCNN"][key] / rows[ours][key] for key in ("latency_ms", "memory_gb")]

    assert gains("shapenet", "PVCNN 1×C") == pytest.approx([2.7, 1.5], abs=0.07)
    assert gains("s3dis", "PVCNN++ 0.5×C") == pytest.approx([6.9, 6.6], abs=0.05)


@pytest.mark.parametrize("resolution", [1, 8, 16, 48])
def test_distinguishable_points_equal_brute_force(resolution):
    pos = np.random.default_rng(0).normal(size=(500, 3)).astype(np.float32)
    pos[-20:] = pos[:20]
    centred = pos - pos.mean(0)
    unit = centred / (2 * np.linalg.norm(centred, axis=1).max()) + 0.5
    counts = Counter(map(tuple, (unit * resolution).clip(0, resolution - 1).round()))
    alone = sum(count == 1 for count in counts.values())
    assert voxels.distinguishable(torch.from_numpy(pos), resolution) == pytest.approx(alone / 500)


def test_memory_is_measured_within_the_budget_and_marked_beyond_it():
    batches = []

    def measure_gb(resolution, clouds):
        batches.append((resolution, clouds))
        return 1e-6 * clouds * resolution**3

    rows = voxels.memory(measure_gb, 2**17)
    assert batches == [(8, 16), (16, 16), (32, 4), (48, 1)]
    assert [row["memory_gb"] for row in rows.values()] == pytest.approx([16e-6 * side**3 for side in rows])
    assert [rows[side]["how"] for side in (16, 32, 64)] == [
        "measured",
        "scaled from a batch of 4",
        "extrapolated from 48³",
    ]


def test_matching_centres():
    assert [abstraction.matching(ms, 11, 2058) for ms in (5, 695, 3000)] == [1, 685, 2048]


@pytest.mark.parametrize("centres", [None, 8])
def test_both_sides_time_the_same_layer(centres, monkeypatch):
    monkeypatch.setenv("PV3D_GENERATED", "1")
    monkeypatch.setattr(abstraction, "RESOLUTION", 4)
    args = abstraction.arguments(2, 64)
    with torch.no_grad():
        ours, plain = (layer(*args[side]) for side, layer in abstraction.layers(centres, args["plain"]).items())
    if centres:
        ours, plain = ours[0], plain[0]
    torch.testing.assert_close(ours, flat(plain), atol=1e-4, rtol=1e-4)


def test_the_branches_add_up_to_the_last_pvconv():
    model, outputs = create_model("pvcnn.shapenet", width=0.125, resolution=0.25).eval(), []
    model.convs[-1].register_forward_hook(lambda layer, args, out: outputs.append(out))
    args = torch.rand(60, 3), torch.rand(60, 3), torch.arange(60) // 30
    model(*args, torch.tensor([3, 3]))
    voxel, point = branches.branches(model, *args)
    torch.testing.assert_close(voxel + point, outputs[0].detach())
    assert voxel.min() < 0 == point.min()  # leaky ReLU, and ReLU


def test_a_variant_is_trained_once_with_its_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(study, "SHORT", "--width 0.125 --resolution 0.25 --points 32 --batch 2 --votes 1 --steps 1")
    shared = study.Study(tmp_path, tmp_path, data=write_download(tmp_path / "shapenet"))
    variant = published.variants("ablations")["One voxel convolution"]
    model = shared.trained(variant) / "model.safetensors"
    written = model.stat().st_mtime_ns
    assert 0 <= shared.miou(variant) <= 100
    assert (model.stat().st_mtime_ns, branches.load(model).config.depth) == (written, 1)


def test_a_network_is_measured_once_for_all_tables(tmp_path, monkeypatch):
    measured = []
    monkeypatch.setattr(study, "network_cost", lambda device, variant: measured.append(variant))
    shared = study.Study(tmp_path, tmp_path)
    for name in "shapenet", "resolution", "ablations", "throughput":
        for variant in published.variants(name).values():
            shared.cost(variant)
    assert len(measured) == 10 + 2 + 3


def test_the_unet_is_scaled_from_one_cloud_and_says_so(monkeypatch):
    monkeypatch.setenv("PV3D_GENERATED", "1")
    monkeypatch.setattr(cost, "calibrated", lambda name: create_model(name, width=0.125))
    monkeypatch.setattr(cost, "latency_ms", lambda device, side, model, args: len(args[0]))
    monkeypatch.setattr(cost, "memory_mb", lambda device, side, model, small, args: len(args[0]))
    unet, pvcnn = (cost.network_cost(CPU, published.Variant(f"{name}.shapenet")) for name in ("unet3d", "pvcnn"))
    assert [*unet.values()] == ["8 × 2,048, scaled from one", 8 * 2048, 2048]
    assert [*pvcnn.values()] == ["8 × 2,048", 8 * 2048, 8 * 2048]


def test_a_table_reaches_its_chart_and_the_page(tmp_path):
    row = {"batch": "32 × 1,024", "latency_ms": 1234.4, "memory_mb": float("nan")}
    table, settings = kitti.measure(SimpleNamespace(cost=lambda variant: row))
    output.recorded(table, settings, CPU).to_csv(tmp_path / "kitti.csv")
    command.main(["--render", "-o", str(tmp_path)])
    assert "1,234" in (tmp_path / "kitti.svg").read_text("utf-8")

    (page := tmp_path / "page.md").write_text(command.COMMAND.page.read_text("utf-8"), "utf-8")
    output.fill_page(page, tmp_path)
    text = page.read_text("utf-8")
    assert "| F-PVCNN | 32 × 1,024 | 1,234 | - | 72.12 | 61.24 | 57.45 | 58.9 | 1.4 |" in text
    assert f"({tmp_path.name}/kitti.svg)" in text
    assert text.count("Not measured yet.") == len(command.ANALYSES) - 1


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["table9"], "no analysis is named table9"),
        (["--published"], "needs --data"),
        (["--quick", "-o", command.COMMAND.kept], "not to be kept"),
        (["voxels", "--data", "absent", "-o", "out"], "absent: no such file"),
        (["branches", "--model", "absent", "-o", "out"], "absent"),
    ],
)
def test_wrong_options_are_refused_before_anything_is_written(args, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PV3D_GENERATED", "1")
    with pytest.raises(SystemExit) as stop:
        command.main(list(map(str, args)))
    assert stop.value.code
    assert cause in f"{stop.value.code}{capsys.readouterr().err}"
    assert not list(tmp_path.iterdir())
