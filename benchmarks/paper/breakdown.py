import pandas as pd
import torch

from pv_models.profiling.timing import TimeMeter

from ..contenders import inference, plain_arguments
from ..harness import pick
from ..inputs import real_batch
from ..report.chart import KIND_COLOURS, KINDS
from .charts import PAPER_GPU, panels
from .cost import SLOW, moved, shape_of, twins
from .published import beside, variants

DARK = KINDS["irregular"], KINDS["computation"]
SIDES = {"": "pv3d", "plain_": "Plain PyTorch", "paper_": f"Paper, {PAPER_GPU}"}


def shares(device, side, network, args):
    """Per cent of the time by kind, in the median call after a warm-up. `profile` would add three calls."""
    network, args = moved(device, network, args)
    network = inference(side, network)

    def watch():
        return pd.Series(TimeMeter(network, device).run(lambda: network(*args)).seconds).groupby(level=1).sum()

    with torch.inference_mode():
        watch()
        calls = [watch()]
        calls += [watch() for _ in range(pick(2, 0) if calls[0].sum() < SLOW else 0)]
    seconds = sorted(calls, key=sum)[len(calls) // 2]
    return 100 * seconds.reindex(KINDS, fill_value=0) / seconds.sum()


def measure(study):
    measured = {}
    for row, (name, _) in variants("breakdown").items():
        model, plain = twins(name)
        args = real_batch(model, name, *shape_of(name))
        theirs = shares(study.device, "plain", plain, plain_arguments(*args)).add_prefix("plain_")
        measured[row] = shares(study.device, "pv3d", model, args).to_dict() | theirs.to_dict()
    return beside("breakdown", measured), "Inference on {} cars of {:,} points.".format(*shape_of(name))


def draw(table):
    figure, grid = panels(1, len(SIDES), 3.8, sharey=True)
    for axes, (prefix, title) in zip(grid, SIDES.items(), strict=True):
        parts, start = table.reindex(columns=[prefix + kind for kind in KINDS]).fillna(0), 0
        for column, label, colour in zip(parts, KINDS.values(), KIND_COLOURS, strict=True):
            drawn = axes.barh(table.index, parts[column], 0.65, left=start, color=colour, label=label)
            labels = [f"{share:.0f}" if share >= 7 else "" for share in parts[column]]
            axes.bar_label(drawn, labels, label_type="center", fontsize=9, color="white" if label in DARK else "black")
            start = start + parts[column]
        axes.set_title(title, fontsize=10, loc="left")
        axes.set(xlim=(0, 100), xlabel="Share of the time, %")
    grid[0].invert_yaxis()
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle("Where the time goes (Figure 2b)")
    return figure
