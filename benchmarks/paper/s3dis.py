from .charts import trade_off
from .rows import costs


def measure(study):
    return costs(study, "s3dis", "blocks of aerial lidar, not rooms")


def draw(table):
    return trade_off("S3DIS, area 5 (Table 4, Figure 7)", table)
