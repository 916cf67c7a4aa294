"""Measure how well each predictor ranks architectures that it has not seen, and rewrite docs/pids-search.md's table."""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.stats import kendalltau

from pv_nas.pids import fit_predictor
from pv_nas.pids.fitting import EPOCHS

from ..inputs import data_folder
from ..report.tables import fill, markdown
from .problems import PROBLEMS

PAGE = Path(__file__).parents[2] / "docs/pids-search.md"
KEPT = Path(__file__).with_name("tau.csv")
RECORDS, HELD_OUT, SEEDS = (100, 500), 1000, 3
VARIANTS = {  # the kind, and whether it has pretraining and the ranking loss
    "Dense-sparse": ("dense-sparse", False, False),
    "Dense-sparse, R": ("dense-sparse", False, True),
    "Dense-sparse, P": ("dense-sparse", True, False),
    "Dense-sparse, P, R": ("dense-sparse", True, True),
    "Dense": ("dense", False, False),
    "Dense, P, R": ("dense", True, True),
    "Embedding": ("embedding", False, False),
    "Embedding, P, R": ("embedding", True, True),
}


def taus(problem, records, seed, epochs):
    """Of each variant, on the same records and the same other architectures."""
    drawn, scores = problem.draw(records + HELD_OUT, np.random.default_rng([records, seed]))
    known, found = list(zip(drawn[:records], scores, strict=False)), {}
    for title, (kind, pretraining, ranking) in VARIANTS.items():
        macs = problem.macs if pretraining else None
        predictor = fit_predictor(problem.values, known, macs, kind=kind, ranking=ranking, epochs=epochs, seed=seed)
        found[title] = kendalltau(predictor.predict(drawn[records:]), scores[records:]).statistic
    return found


def measure(sizes, seeds, epochs):
    rows = []
    for name, load in PROBLEMS.items():
        problem = load(data_folder() / "nas")
        for records, seed in product(sizes, range(seeds)):
            rows.append({"problem": name, "records": records, "seed": seed} | taus(problem, records, seed, epochs))
            print(f"{name}: {records} records, seed {seed}", flush=True)
    return pd.DataFrame(rows)


def table(runs):
    lines = []
    for (name, records), own in runs.groupby(["problem", "records"], sort=False)[list(VARIANTS)]:
        means, spreads = own.mean().round(2), own.std(ddof=min(len(own) - 1, 1))
        shown = {title: f"**{mean:.2f}**" if mean == means.max() else f"{mean:.2f}" for title, mean in means.items()}
        lines.append([name, str(records), *(f"{shown[title]} ± {spreads[title]:.2f}" for title in VARIANTS)])
    return markdown(["Scores", "Records", *VARIANTS], lines)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.predictor", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one seed of a few steps, which is only printed")
    quick = parser.parse_args().quick
    torch.set_num_threads(1)
    runs = measure(RECORDS[:1], 1, 2) if quick else measure(RECORDS, SEEDS, EPOCHS)
    if not quick:
        runs.to_csv(KEPT, index=False, float_format="%.4f")
        PAGE.write_text(fill(PAGE.read_text("utf-8"), {"tau": table(runs)}), "utf-8")
    print(table(runs))


if __name__ == "__main__":
    main()
