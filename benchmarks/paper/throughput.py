from ..inputs import real_batch
from .charts import bars
from .cost import calibrated, latency_ms, shape_of
from .published import beside, variants


def measure(study):
    measured = {}
    for row, variant in variants("throughput").items():
        model, (clouds, points) = calibrated(variant.name, **dict(variant.settings)), shape_of(variant.name)
        single = latency_ms(study.device, "pv3d", model, real_batch(model, variant.name, 1, points))
        measured[row] = {"single": 1e3 / single, "batched": 1e3 * clouds / study.cost(variant)["latency_ms"]}
    return beside(
        "throughput", measured
    ), f"Figures are shapes per second, of {points:,} points each. A batch has {clouds}."


def draw(table):
    paper = ["paper_nano", "paper_tx2", "paper_xavier"]
    return bars("Shapes per second (Figure 5)", table, ["single", "batched", None], paper)
