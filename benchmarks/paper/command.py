"""What the commands for the two papers share: their common options, and writing each table to its file and page."""

import argparse
import os
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
IGNORED = ROOT / ".paper"


@dataclass(frozen=True)
class Command:
    """`python -m benchmarks.NAME`, which fills docs/NAME and docs/NAME.md."""

    name: str
    description: str
    # Titles by name. Each is a module, with measure(study) -> a table and its settings, and perhaps draw(table).
    analyses: dict

    @property
    def kept(self):
        return ROOT / "docs" / self.name

    @property
    def page(self):
        return self.kept.with_suffix(".md")

    def parser(self):
        parser = argparse.ArgumentParser(
            f"python -m benchmarks.{self.name}",
            description=self.description,
            epilog="analyses:\n" + "\n".join(f"  {name:15}{text}" for name, text in self.analyses.items()),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        add = parser.add_argument
        add("names", nargs="*", metavar="NAME", help="run only these")
        add("-o", "--out", type=Path, metavar="FOLDER", help=f"write here; leave docs/{self.name} and its page alone")
        add("--device", default="auto", choices=["auto", "cpu", "cuda"], help="auto takes a GPU if one works")
        add("--quick", action="store_true", help="tiny networks and inputs; writes to .paper/quick unless -o is given")
        add("--render", action="store_true", help="measure nothing; show the tables that are there")
        return parser

    def parse(self, parser, argv):
        options = parser.parse_args(argv)
        options.quick |= bool(os.environ.get("PV3D_QUICK"))
        options.out = (options.out or (IGNORED / "quick" if options.quick else self.kept)).resolve()
        if unknown := [name for name in options.names if name not in self.analyses]:
            parser.error(f"no analysis is named {', '.join(unknown)}; there are {', '.join(self.analyses)}")
        if options.quick and options.out == self.kept:
            parser.error(f"the figures of --quick are not to be kept in docs/{self.name}")
        if not (options.render or os.environ.get("PV3D_DATA") or os.environ.get("PV3D_GENERATED")):
            parser.error("set PV3D_DATA to the folder of scans that docs/contributing.md describes, or PV3D_GENERATED")
        options.names = list(dict.fromkeys(options.names or self.analyses))
        return options

    def run(self, options, prepare):
        """prepare(options, a temporary folder, the device) gives the study that the analyses take."""
        if options.quick:
            os.environ["PV3D_QUICK"] = "1"  # before anything imports the harness
        try:
            if options.render:
                self._render(options)
            else:
                self._measure(options, prepare)
        except (ValueError, OSError, MemoryError) as error:
            sys.exit(f"error: {error}")

    def _measure(self, options, prepare):
        from pv_models.devices import placed

        from .output import recorded

        with placed(options.device, print) as placement, TemporaryDirectory() as scratch:
            study = prepare(options, Path(scratch), placement.device)
            options.out.mkdir(parents=True, exist_ok=True)
            for name in options.names:
                print(f"\n{self.analyses[name]}", flush=True)
                table, settings = self._module(name).measure(study)
                recorded(table, settings, placement.device).to_csv(options.out / f"{name}.csv", float_format="%.5g")
                self._show(name, options.out)

    def _render(self, options):
        if not (names := [name for name in options.names if (options.out / f"{name}.csv").exists()]):
            raise ValueError(f"{options.out} has no table to draw")
        for name in names:
            print(f"\n{self.analyses[name]}")
            self._show(name, options.out)

    def _show(self, name, out):
        from .output import caption, fill_page, read, save_chart, shown

        table, draw = read(out / f"{name}.csv"), getattr(self._module(name), "draw", None)
        if draw:
            save_chart(draw(table), table, out / f"{name}.svg")
        if out == self.kept:
            fill_page(self.page, self.kept)
        wrote = f"Wrote {out / name}.csv{' and .svg' if draw else ''}."
        print(shown(table).to_string(), caption(table), wrote, sep="\n", flush=True)

    def _module(self, name):
        return import_module(f"benchmarks.{self.name}.{name}")
