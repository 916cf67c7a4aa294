"""Check the kernels and models on a GPU, then measure them against their targets. Nothing needs to be installed.

This folder has no __init__.py, so that asv passes over it.
"""

import argparse
import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from time import monotonic

START, ROOT = monotonic(), Path(__file__).resolve().parents[2]


def main():
    parser = argparse.ArgumentParser("python3 -m benchmarks.gpu", description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="run only these, such as Parity or Inference")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.json", help="the tables go beside it, in FILE.md")
    parser.add_argument("--minutes", type=float, default=9, help="stop after this long (default: 9)")
    parser.add_argument("--rehearse", action="store_true", help="tiny inputs on an emulated GPU; keeps no figure")
    options = parser.parse_args()
    output = options.output or Path(".benchmarks", "gpu-rehearsal.json" if options.rehearse else "gpu.json")
    if output.suffix != ".json":
        parser.error(f"the results file must end in .json, unlike {output}")
    if not options.minutes > 0:
        parser.error(f"--minutes must be positive, not {options.minutes}")
    set_environment(options.rehearse)
    try:  # now, as they read the environment
        import torch

        from .results import Results
        from .schedule import STEPS, run
    except ModuleNotFoundError as error:
        sys.exit(f"This check needs {error.name}, which {sys.executable} does not have.")

    if unknown := set(options.groups) - set(STEPS):
        parser.error(f"no group is named {', '.join(unknown)}; there are {', '.join(STEPS)}")
    if not options.rehearse and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA GPU. To try this command without one, add --rehearse.")
    results = Results(output, [name for name in STEPS if name in (options.groups or STEPS)], START)
    try:
        results.save()
    except OSError as error:
        sys.exit(f"Cannot write {output}: {error.strerror}.")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run(results, START + 60 * options.minutes)
    except KeyboardInterrupt:
        print("Interrupted.")
    results.save()
    print(f"\n{results.digest()}\n\nWrote {output} and {results.page}.")
    sys.exit(not results.passed)


def set_environment(rehearse):
    """For this process and those that it starts."""
    paths = [str(path) for path in (ROOT, *sorted(ROOT.glob("packages/*/src")))]
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")]))
    for name in "PV3D_QUICK", "PV3D_GPU_KERNELS", "TRITON_INTERPRET", "PYTEST_XDIST_WORKER":
        os.environ.pop(name, None)
    if rehearse:
        os.environ.update(PV3D_QUICK="1", TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    data = os.environ.pop("PV3D_DATA", None)
    if data and Path(data).is_dir() and find_spec("laspy") and find_spec("lazrs"):
        os.environ["PV3D_DATA"] = str(Path(data).resolve())
    else:
        os.environ["PV3D_GENERATED"] = "1"


if __name__ == "__main__":
    main()
