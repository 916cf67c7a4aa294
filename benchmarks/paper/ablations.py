from .charts import bars
from .rows import costs_and_scores


def measure(study):
    table, settings = costs_and_scores(study, "ablations")
    table.insert(table.columns.get_loc("miou") + 1, "miou_change", table.miou - table.miou.iloc[0])
    return table, settings


def draw(table):
    return bars("Ablations (Table 3)", table, ["miou_change", "paper_miou_change"], ["latency_ms", "memory_mb"])
