"""The kinds of chart that several analyses share. The paper's figures are grey, or on grey."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from .output import as_text, style

OURS, PLAIN, PAPER = "#0b63b6", "#e08a1e", "#949494"
PAPER_GPU = "GTX 1080 Ti"
FAMILIES = {  # how each is drawn in a trade-off
    "PVCNN": "C0o-",
    "PVCNN++": "C9o-",
    "PointNet": "C1s",
    "PointNet++": "C2v",
    "DGCNN": "C3^",
    "PointCNN": "C4P",
    "SpiderCNN": "C5X",
    "RSNet": "C6p",
    "3D-UNet": "kD",
}


def panels(rows, columns, height, **options):
    figure = Figure(figsize=(10, height), layout="constrained")
    grid = figure.subplots(rows, columns, **options)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def logarithmic(axes, side, steps=(1, 2, 5)):
    axes.set(**{f"{side}scale": "log"})
    axis = getattr(axes, f"{side}axis")
    axis.set(major_locator=LogLocator(subs=steps), major_formatter=StrMethodFormatter("{x:,g}"))
    axis.set_minor_formatter(NullFormatter())


def bars(title, table, *rows):
    """A panel of bars for each of the columns that the rows name. None leaves a gap."""
    height = 1.2 + len(rows) * (0.7 + 0.3 * len(table))
    figure, grid = panels(len(rows), len(rows[0]), height, sharey=True, squeeze=False)
    for axes, column in zip(grid.flat, (column for row in rows for column in row), strict=True):
        if column is None:
            axes.remove()
            continue
        (name, show), values = style(column), table[column]
        colour = {"paper": PAPER, "plain": PLAIN}.get(column.partition("_")[0], OURS)
        drawn = axes.barh(table.index, values.fillna(0), 0.65, color=colour)
        axes.bar_label(drawn, as_text(values, show, ""), padding=3, fontsize=9)
        axes.set_title(f"pv3d: {name}" if colour == OURS else name, fontsize=10, loc="left")
        axes.use_sticky_edges = values.min() >= 0
        axes.margins(x=0.25, y=0.08)
        axes.set_xticks([])
        axes.axvline(0, color="black", linewidth=0.8)
        axes.spines[["bottom", "left"]].set_visible(False)
        axes.tick_params(length=0)
    grid[0, 0].invert_yaxis()
    figure.suptitle(title)
    return figure


def trade_off(title, table):
    """The paper's mIoU against latency and memory: ours above, and the paper's own below."""
    figure, grid = panels(2, 2, 7.5, sharey=True)
    names = table.index.to_series().str.partition(" ")  # the family, and its width
    columns = "latency_ms", "memory_mb", "paper_latency_ms", "paper_memory_gb"
    for axes, column in zip(grid.flat, columns, strict=True):
        for family, rows in table.groupby(names[0]):
            axes.plot(rows[column], rows.paper_miou, FAMILIES[family], markersize=8, label=family)
            for width, *place in zip(names[2][rows.index], rows[column], rows.paper_miou, strict=True):
                axes.annotate(width, place, (-5, 5), textcoords="offset points", ha="right", fontsize=8)
        ours = not column.startswith("paper")
        axes.set_title("Measured with pv3d" if ours else f"Paper, {PAPER_GPU}", fontsize=10, loc="left")
        axes.set(xlabel=style(column.removeprefix("paper_"))[0], facecolor="white" if ours else "#f0f0f0")
        logarithmic(axes, "x", [1] if table[column].max() > 30 * table[column].min() else [1, 2, 5])
        axes.margins(0.22, 0.1)
    for axes in grid[:, 0]:
        axes.set_ylabel("The paper's mIoU, %")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(title)
    return figure
