"""One picture: how much faster each engine runs the published networks than plain, and where the time goes."""

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.contenders import PUBLISHED, WIDTHS, describe
from benchmarks.suite.inference import PEERS

ENGINES = {"pv3d": "pv3d", **PEERS}
ENGINE_COLOURS = "#0b63b6", "#c9c9c9", "#949494", "#5c5c5c"
KINDS = {"irregular": "Irregular access", "dynamic": "Dynamic kernel", "computation": "Computation", "other": "Python"}
KIND_COLOURS = "#d1495b", "#edae49", "#00798c", "#b5b5b5"


def draw(inference, models, path):
    """From the rows of the groups Inference and Models."""
    figure = Figure(figsize=(12, 4.6), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    _speed(left, {case: row.figures for case, row in inference.items() if row.figures and case.startswith("pvcnn.")})
    _breakdown(right, {case: row.figures for case, row in models.items() if row.figures and case.startswith("pvcnn.")})
    for axes in left, right:
        axes.spines[["top", "right"]].set_visible(False)
        if axes.containers:
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=3 if axes is left else 2, frameon=False)
    save(figure, path)


def save(figure, path):
    with mpl.rc_context({"svg.hashsalt": "pv3d", "svg.fonttype": "none"}):  # small, and the same for the same figures
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _speed(axes, rows):
    labels = {describe(name, w): f"{name.partition('.')[2]}\nwidth {w:g}" for name in PUBLISHED for w in WIDTHS}
    shown = {label: rows[case] for case, label in labels.items() if case in rows}
    for number, ((engine, title), colour) in enumerate(zip(ENGINES.items(), ENGINE_COLOURS, strict=True)):
        bars = [(place, row["plain"] / row[engine]) for place, row in enumerate(shown.values()) if engine in row]
        places = [place + 0.21 * (number - 1.5) for place, _ in bars]
        drawn = axes.bar(places, [ratio for _, ratio in bars], 0.21, color=colour, label=title)
        axes.bar_label(drawn, fmt="{:.1f}", fontsize=7.5)
    axes.axhline(1, color="black", linewidth=0.7, linestyle=":", zorder=0, label="Plain PyTorch")
    axes.set_xticks(range(len(shown)), shown, fontsize=9)
    axes.set(title="PVCNN inference in float32, batches of 8, two threads", ylabel="Times as fast as plain")


def _breakdown(axes, rows):
    totals = [sum(row[kind] for kind in KINDS) for row in rows.values()]
    names = [
        f"{case.partition(',')[0]}\n{case.rpartition(' ')[2]}, {1e3 * row['latency']:,.0f} ms"
        for case, row in rows.items()
    ]
    starts = [0] * len(rows)
    for (kind, title), colour in zip(KINDS.items(), KIND_COLOURS, strict=True):
        shares = [100 * row[kind] / total for row, total in zip(rows.values(), totals, strict=True)]
        axes.barh(names, shares, 0.6, left=starts, color=colour, label=title)
        starts = [start + share for start, share in zip(starts, shares, strict=True)]
    axes.invert_yaxis()
    axes.tick_params(axis="y", labelsize=9)
    axes.set(title="Where the time goes", xlabel="Share of the time, %", xlim=(0, 100))
