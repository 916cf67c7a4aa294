"""Redraw the SHSADE paper's convergence figure, on the predictors that the authors of PIDS released."""

import argparse
import os
from pathlib import Path

ROOT = Path(__file__).parents[2]


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.strategies", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few short runs; writes to .asv/quick only")
    options = parser.parse_args(argv)
    if not os.environ.get("PV3D_DATA"):
        parser.error("set PV3D_DATA to the folder of real data that docs/contributing.md describes")
    if options.quick:
        os.environ["PV3D_QUICK"] = "1"
    from .convergence import redraw  # now, as its sizes depend on --quick

    folder = ROOT / (".asv/quick" if os.environ.get("PV3D_QUICK") else "docs")
    folder.mkdir(parents=True, exist_ok=True)
    redraw(folder / "strategies.svg")


if __name__ == "__main__":
    main()
