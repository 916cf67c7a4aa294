"""Measure the installed pv3d with asv, keep the results, and regenerate the tables and chart of docs/performance.md."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from asv.config import Config
from asv.machine import Machine

from . import plugin

ROOT = Path(__file__).parents[2]
PAGE, CHART = ROOT / "docs/performance.md", ROOT / "docs/performance.svg"
SCRATCH = ROOT / ".asv/quick"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="measure only these, such as Inference")
    parser.add_argument("--render", action="store_true", help="measure nothing; use the kept results")
    parser.add_argument("--quick", action="store_true", help="small inputs, no targets; writes to .asv/quick only")
    options = parser.parse_args()
    plugin.setup()
    from .results import groups  # now, as their cases depend on --quick

    if unknown := set(options.groups) - set(groups()):
        parser.error(f"no group is named {', '.join(unknown)}; there are {', '.join(groups())}")
    if not options.render and not os.environ.get("PV3D_DATA"):
        parser.error("set PV3D_DATA to the folder of real scans that docs/contributing.md describes")

    os.chdir(ROOT)
    config, out = Config.load("asv.conf.json"), PAGE.parent
    if os.environ.get("PV3D_QUICK"):
        config.results_dir, out = str(SCRATCH), SCRATCH
    failed = not options.render and measure(config, options.groups)
    render(groups().values(), config.results_dir, out)
    if failed:
        sys.exit("A benchmark failed or missed its target; the tables say which.")


def measure(config, names):
    from asv.commands.run import Run
    from asv.console import log

    if subprocess.run(["git", "diff", "--quiet", "HEAD", "packages"], check=False).returncode:
        print("warning: uncommitted changes to the packages will be recorded under HEAD", file=sys.stderr)
    if paths := os.environ.get("PYTHONPATH"):
        os.environ.setdefault("ASV_PYTHONPATH", paths)  # asv drops the former
    log.enable()
    config.matrix, bench = {}, [rf"\.{name}\." for name in names]
    return Run.run(config, env_spec=["installed:same"], set_commit_hash="HEAD", bench=bench, pull=False)


def render(groups, folder, out):
    from .chart import draw
    from .results import latest_rows
    from .tables import fill, group_table, summary

    measured = {group: latest_rows(group, folder, Machine.get_unique_machine_name()) for group in groups}
    if not any(measured.values()):
        sys.exit(f"{folder} has no results of the machine {Machine.get_unique_machine_name()}; set PV3D_MACHINE")
    tables = {group.__name__: group_table(group, rows) for group, rows in measured.items()}
    (out / PAGE.name).write_text(fill(PAGE.read_text("utf-8"), tables | {"targets": summary(measured)}), "utf-8")
    rows = {group.__name__: rows for group, rows in measured.items()}
    draw(rows["Inference"], rows["Models"], out / CHART.name)
    if out != SCRATCH:  # targets mean nothing on small inputs
        print(f"\n{summary(measured)}\n")
    print(f"Wrote {out / PAGE.name} and {CHART.name}.")


if __name__ == "__main__":
    main()
