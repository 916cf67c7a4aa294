from .charts import bars
from .rows import costs


def measure(study):
    return costs(study, "kitti", "frustums")


def draw(table):
    return bars("KITTI (Table 5)", table, ["latency_ms", "memory_mb"], ["paper_latency_ms", "paper_memory_gb"])
