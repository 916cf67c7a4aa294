from .charts import trade_off
from .rows import costs


def measure(study):
    return costs(study, "shapenet", "cars")


def draw(table):
    return trade_off("ShapeNet Part (Table 1, Figure 4)", table)
