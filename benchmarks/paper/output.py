"""Tables as CSV files, as text and in a page. Each row of a file records the device and the settings."""

import os
from textwrap import fill as wrap

import pandas as pd
import torch
from asv.machine import Machine

from ..gpu.device import commit
from ..harness import QUICK
from ..harness.group import digits
from ..report.chart import save
from ..report.tables import MARKED, fill, markdown

SOFTWARE = f"torch {torch.__version__}, float32, commit {commit() or 'unknown'}"  # before a run changes any file
RECORD = ["device", "software", "settings"]
WHOLE, TENTHS, GIVEN = "{:,.0f}".format, "{:.1f}".format, str
COLUMNS = {  # the title, and how our figure is shown. The paper's are shown as it gives them
    "batch": ("Batch", str),
    "how": ("Memory is", str),
    "latency_ms": ("Latency, ms", digits),
    "memory_mb": ("Memory, MB", digits),
    "memory_gb": ("Memory, GB", digits),
    "miou": ("mIoU, %", TENTHS),
    "miou_change": ("Change in mIoU", "{:+.1f}".format),
    "accuracy": ("Accuracy, %", None),
    "car": ("Car, AP", None),
    "pedestrian": ("Pedestrian, AP", None),
    "cyclist": ("Cyclist, AP", None),
    "single": ("One at a time", digits),
    "batched": ("In batches", digits),
    "nano": ("Jetson Nano", None),
    "tx2": ("Jetson TX2", None),
    "xavier": ("AGX Xavier", None),
    "distinguishable": ("Distinguishable, %", TENTHS),
    "irregular": ("Irregular access, %", TENTHS),
    "dynamic": ("Dynamic kernel, %", TENTHS),
    "computation": ("Computation, %", TENTHS),
    "other": ("Python, %", TENTHS),
    "centres": ("Centres", WHOLE),
    "points": ("Points", WHOLE),
    "voxel": ("Voxel branch", digits),
    "point": ("Point branch", digits),
    "parameters": ("Parameters", WHOLE),
    "parameters_m": ("Parameters, M", None),
    "linear_parameters": ("In Linear and BN", WHOLE),
    "folded_parameters": ("In Linear, BN folded", WHOLE),
    "macs_g": ("Multiply-adds, G", digits),
    "linear_macs_g": ("In Linear, G", digits),
}


def style(column):
    """A column's title, and the function that shows its values."""
    side, _, rest = column.partition("_")
    if side in ("paper", "plain", "spheres", "scan"):
        title, show = COLUMNS[rest]
        return f"{side.capitalize()}: {title}", GIVEN if side == "paper" and rest != "centres" else show
    return COLUMNS[column]


def describe(device):
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"{Machine.get_defaults()['cpu'] or 'CPU'}, {threads} thread{'s' * (threads > 1)}"


def recorded(table, settings, device):
    settings += " Timed inputs are generated." * bool(os.environ.get("PV3D_GENERATED"))
    settings = "A QUICK RUN: the networks and inputs are tiny, and the figures mean nothing. " * QUICK + settings
    return table.rename_axis("row").assign(device=describe(device), software=SOFTWARE, settings=settings)


def read(path):
    return pd.read_csv(path, index_col="row")


def caption(table):
    return "Measured on {device}; {software}. {settings}".format(**table.iloc[0][RECORD]).strip()


def as_text(values, show, absent):
    return [absent if pd.isna(value) else show(value) for value in values]


def shown(table):
    """The figures as text, under their titles."""
    styles = {column: style(column) for column in table.columns.drop(RECORD)}
    cells = {title: as_text(table[name], show, "-") for name, (title, show) in styles.items()}
    return pd.DataFrame(cells, index=[*map(str, table.index)])


def save_chart(figure, table, path):
    width = int(17 * figure.get_figwidth())
    figure.supxlabel(wrap(caption(table).replace("`", ""), width), fontsize=7.5, color="#555555")
    save(figure, path)


def section(path):
    if not path.exists():
        return "Not measured yet."
    text = shown(table := read(path))
    parts = [markdown(["", *text.columns], text.itertuples()), caption(table)]
    if path.with_suffix(".svg").exists():
        parts.append(f"![The table as a chart]({path.parent.name}/{path.stem}.svg)")
    return "\n\n".join(parts)


def fill_page(page, folder):
    text = page.read_text("utf-8")
    page.write_text(fill(text, {name: section(folder / f"{name}.csv") for _, name, _ in MARKED.findall(text)}), "utf-8")
