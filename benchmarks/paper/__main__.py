"""The analyses of the PVCNN paper, each as a table and a chart with our measurement beside the published figure."""

import argparse
import os
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
PAGE, KEPT, IGNORED = ROOT / "docs/paper.md", ROOT / "docs/paper", ROOT / ".paper"
# Each is a module, with measure(study) -> a table and its settings, and draw(table) -> a figure.
ANALYSES = {
    "shapenet": "Table 1, Figure 4: latency and memory on ShapeNet Part",
    "s3dis": "Table 4, Figure 7: the same on S3DIS",
    "kitti": "Table 5: the same on KITTI",
    "throughput": "Figure 5: clouds per second",
    "resolution": "Table 2: the resolution sweep; trains each variant",
    "ablations": "Table 3: devoxelization and depth; trains each variant",
    "voxels": "Figure 2a: distinguishable points and memory against resolution",
    "breakdown": "Figure 2b: where the time goes",
    "abstraction": "Section 4.4: PVConv against set abstraction",
    "branches": "Figure 6: the two branches' responses on a shape",
}


def parse(argv):
    parser = argparse.ArgumentParser(
        "python -m benchmarks.paper",
        description=__doc__,
        epilog="analyses:\n" + "\n".join(f"  {name:13}{text}" for name, text in ANALYSES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="run only these")
    add("-o", "--out", type=Path, metavar="FOLDER", help="write here, and leave docs/paper and its page alone")
    add("--device", default="auto", choices=["auto", "cpu", "cuda"], help="auto takes a GPU if one works")
    add("--quick", action="store_true", help="tiny networks and inputs; writes to .paper/quick unless -o is given")
    add("--data", type=Path, metavar="FOLDER", help="a download of ShapeNet Part, in place of the sample's cars")
    add("--published", action="store_true", help="with --data: train by the published recipe, not a short one")
    add("--model", type=Path, metavar="RUN", help="branches: a trained PVCNN, in place of training one")
    add("--shape", metavar="SYNSET/ID", help="branches: the test shape, in place of the first")
    add("--render", action="store_true", help="measure nothing; draw the tables that are there")
    options = parser.parse_args(argv)
    options.quick |= bool(os.environ.get("PV3D_QUICK"))
    options.out = (options.out or (IGNORED / "quick" if options.quick else KEPT)).resolve()
    if unknown := [name for name in options.names if name not in ANALYSES]:
        parser.error(f"no analysis is named {', '.join(unknown)}; there are {', '.join(ANALYSES)}")
    if options.published and (options.quick or not options.data):
        parser.error("--published needs --data, and does not go with --quick")
    if options.quick and options.out == KEPT:
        parser.error("the figures of --quick are not to be kept in docs/paper")
    if not (options.render or os.environ.get("PV3D_DATA") or os.environ.get("PV3D_GENERATED")):
        parser.error("set PV3D_DATA to the folder of real scans that docs/contributing.md describes, or PV3D_GENERATED")
    options.names = list(dict.fromkeys(options.names or ANALYSES))
    return options


def main(argv=None):
    options = parse(argv)
    if options.quick:
        os.environ["PV3D_QUICK"] = "1"  # before anything imports the harness
    try:
        (render if options.render else measure)(options)
    except (ValueError, OSError, MemoryError) as error:
        sys.exit(f"error: {error}")


def measure(options):
    from pv_models.devices import placed

    from .branches import load
    from .output import recorded
    from .study import Study

    private = IGNORED if options.out == KEPT else options.out
    with placed(options.device, print) as placement, TemporaryDirectory() as scratch:
        given = {key: getattr(options, key) for key in ("data", "published", "model", "shape")}
        study = Study(Path(scratch), private, placement.device, **given)
        if options.model:  # a wrong model or download is refused before anything is measured
            load(options.model)
        if options.data:
            print(f"Data: {study.source}")
        options.out.mkdir(parents=True, exist_ok=True)
        for name in options.names:
            print(f"\n{ANALYSES[name]}", flush=True)
            table, settings = import_module(f".{name}", __package__).measure(study)
            recorded(table, settings, study.device).to_csv(options.out / f"{name}.csv", float_format="%.5g")
            show(name, options.out)


def render(options):
    if not (names := [name for name in options.names if (options.out / f"{name}.csv").exists()]):
        raise ValueError(f"{options.out} has no table to draw")
    for name in names:
        print(f"\n{ANALYSES[name]}")
        show(name, options.out)


def show(name, out):
    from .output import caption, fill_page, read, save_chart, shown

    table = read(out / f"{name}.csv")
    save_chart(import_module(f".{name}", __package__).draw(table), table, out / f"{name}.svg")
    if out == KEPT:
        fill_page(PAGE, KEPT)
    print(shown(table).to_string(), caption(table), f"Wrote {out / name}.csv and .svg.", sep="\n", flush=True)


if __name__ == "__main__":
    main()
