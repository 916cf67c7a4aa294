from .charts import bars
from .rows import costs_and_scores


def measure(study):
    return costs_and_scores(study, "resolution")


def draw(table):
    paper = ["paper_miou", "paper_latency_ms", "paper_memory_gb"]
    return bars("PVCNN's voxel resolution (Table 2)", table, ["miou", "latency_ms", "memory_mb"], paper)
