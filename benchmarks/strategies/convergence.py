import numpy as np

from ..harness import pick
from ..paper.charts import OURS, PAPER, PLAIN, panels
from ..report.chart import save
from .protocol import BUDGET, regrets
from .rivals import PidsEvolution, SmallPidsEvolution

RUNS = pick(100, 2)
TASKS = {"pids-mn40": "ModelNet40", "pids-kitti": "SemanticKITTI"}
LINES = {
    "PIDS's evolution, as released": (PidsEvolution, PAPER),
    "PIDS's evolution, population 20": (SmallPidsEvolution, "black"),
    "evolution": ("evolution", "#00798c"),
    "shsade-paper": ("shsade-paper", PLAIN),
    "shsade": ("shsade", OURS),
}
SHOWN = np.unique(np.geomspace(1, BUDGET, 60).round().astype(int))  # few points keep the file small


def redraw(path):
    figure, grid = panels(1, 2, 4.2, sharey=True)
    for axes, (name, title) in zip(grid, TASKS.items(), strict=True):
        for label, (strategy, colour) in LINES.items():
            low, median, high = np.percentile(regrets(name, strategy, RUNS), [25, 50, 75], axis=0)[:, SHOWN - 1]
            axes.fill_between(SHOWN, low, high, color=colour, alpha=0.15, linewidth=0)
            axes.plot(SHOWN, median, color=colour, label=label)
            print(f"{title}, {label}: median regret {median[-1]:z.2f} at {BUDGET}", flush=True)
        axes.set(title=title, xlabel="Evaluations", xlim=(0, BUDGET), ylim=(-0.05, 2))
    grid[0].set_ylabel("Points below the best known score")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(LINES), frameon=False)
    figure.suptitle(f"Median and quartiles of {RUNS} runs on PIDS's predictors")
    save(figure, path)
    print(f"Wrote {path}.")
