"""The parts of the SHSADE paper's tables. `python -m benchmarks.shsade --quick` runs them whole."""

import pytest
import torch

from benchmarks.paper import output
from benchmarks.paper.published import Variant, variants
from benchmarks.shsade import rows
from benchmarks.shsade.__main__ import COMMAND, main
from pv_models import create_model, optimize
from pv_models.devices import CPU
from pv_models.profiling import profile
from pv_models.profiling.published import published_counts


@pytest.mark.parametrize("name", COMMAND.analyses)
def test_each_network_is_about_as_large_as_its_row_says(name):
    published = {row["row"]: row.get("parameters_m", 0) for row in rows.FIGURES[name]}
    for row, (network, settings) in variants(name, rows.FIGURES).items():
        if published[row] > 0:
            model = create_model(network, **dict(settings))
            count = sum(parameter.numel() for parameter in model.parameters())
            if network.startswith(rows.CONVENTION):
                count = published_counts(model, torch.rand(9, 3), torch.rand(9, 1)).parameters
            assert count / 1e6 == pytest.approx(published[row], rel=0.02), row


def test_multiply_adds_are_those_of_the_profile(monkeypatch):
    monkeypatch.setattr(rows, "latency_ms", lambda *_: 1.0)
    args = torch.rand(50, 3), torch.rand(50, 0)
    row = rows.costs(Variant("pointnet.modelnet40", (("width", 0.125),)), CPU, lambda family: {"scan_": args})
    table = profile(optimize(create_model("pointnet.modelnet40", width=0.125)), *args, repeats=1)
    assert row["scan_macs_g"] == table.multiply_adds.sum() / 1e9


def test_a_table_reaches_the_page_with_every_row_and_digit(tmp_path, monkeypatch):
    def costs(variant, device, inputs):
        return {"parameters": 1_234_567} | {f"{prefix}points": 9 for prefix in inputs(variant.name.split(".")[0])}

    monkeypatch.setenv("PV3D_GENERATED", "1")
    monkeypatch.setattr(rows, "costs", costs)
    main(["-o", str(tmp_path), "--device", "cpu"])
    (page := tmp_path / "page.md").write_text(COMMAND.page.read_text("utf-8"), "utf-8")
    output.fill_page(page, tmp_path)
    text = page.read_text("utf-8")
    assert "| SalsaNext | 1,234,567 | 6.7 | 62.8 | 71 | 59.0 |" in text
    assert "| SHSADE-PIDS (2×) | - | 1.36 | 8.6 | 132 (103 + 29) | 64.51 |" in text
    assert "| PointNet | 1,234,567 | 9 |" in text
    assert "Not measured" not in text
    assert "chart" not in text
