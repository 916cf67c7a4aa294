"""pv3d predict, on a sensor's frames."""

import os
import time
import zipfile
from pathlib import Path

import numpy as np

from pv_data import PointDataError, new_file
from pv_data.datasets import semantickitti
from pv_data.datasets.frames import find_sequences, sweeps_in
from pv_data.datasets.kitti.velodyne import read_velodyne
from pv_data.datasets.text import visible
from pv_data.files import find_files
from pv_models.cli.screen import Report, Screen
from pv_models.datasets.clouds import Evaluation
from pv_models.datasets.frames import label_frame
from pv_models.origin import Origin


def run(evaluation: Evaluation, origin: Origin, votes: int, inputs: list[Path], out: Path, screen: Screen) -> Report:
    """Write a .label file for each frame. A bad one ends an archive; in a folder, the others are still done."""
    sweeps = find_files(inputs, _sweeps, "no frames in this folder, such as sequences/NAME/velodyne/000000.bin")
    if wrong := [sweep for sweep in sweeps if sweep.suffix.lower() != ".bin"]:
        raise PointDataError(wrong[0], "is not a .bin file, and this model labels a sensor's frames")
    ids, started, sizes = np.array([codes[0] for codes in origin.codes], "<u4"), time.perf_counter(), []

    def label(sweep: Path) -> bytes:
        labels = label_frame(evaluation, read_velodyne(sweep), origin.recipe, votes)
        sizes.append(len(labels))
        return ids[labels].tobytes()

    failed, archived = [], out.suffix.lower() == ".zip"
    if archived and origin.recipe.dataset == "semantickitti":
        sweeps = _test_sweeps(sweeps, inputs[0], evaluation)
    names = _names(sweeps, out)
    with screen.bar("Labelling", len(sweeps)) as advance:
        if archived:
            with new_file(out) as file, zipfile.ZipFile(file, "w") as archive:
                # The benchmark's validator looks for each folder's own entry.
                for folder in sorted({folder for name in names.values() for folder in name.parents[:-1]}):
                    archive.mkdir(folder.as_posix(), 0o755)
                for sweep, name in names.items():
                    (entry := zipfile.ZipInfo(name.as_posix())).external_attr = 0o644 << 16
                    archive.writestr(entry, label(sweep), zipfile.ZIP_DEFLATED)
                    advance(1)
        else:
            alone = inputs == sweeps[:1] and out.suffix.lower() == ".label"
            if not alone and (out.is_file() or out.suffix.lower() == ".label"):
                raise PointDataError(out, "must be a folder or a new .zip file, or for one frame a new .label file")
            for sweep, name in names.items():
                try:
                    with new_file(out if alone else out / name) as file:
                        file.write(label(sweep))
                except PointDataError as error:
                    screen.error(error)
                    failed.append({"input": str(sweep), "error": str(error)})
                advance(1)
    seconds, done = time.perf_counter() - started, len(sweeps) - len(failed)
    screen.say(f"Labelled {done:,} of {len(sweeps):,} frames in {seconds:.1f} s on {evaluation.placement}: {out}")
    return {"output": str(out), "frames": done, "points": sum(sizes), "seconds": seconds, "failed": failed}


def _sweeps(folder: Path) -> list[Path]:
    """Those in the folder, in the sequence that it is, or in the sequences that it or a folder in it holds."""
    roots = [folder] if find_sequences(folder) else visible(folder)
    sequences = [sequence for root in roots for sequence in find_sequences(root).values()]
    return sweeps_in(folder) + [sweep for path in (folder, *sequences) for sweep in sweeps_in(path / "velodyne")]


def _sequence(sweep: Path) -> str | None:
    folder = Path(os.path.normpath(sweep.absolute())).parent  # not resolved, as sequences are often links
    return folder.parent.name if folder.name == "velodyne" else None


def _names(sweeps: list[Path], out: Path) -> dict[Path, Path]:
    """Where each frame's labels go, within the output."""
    sources: dict[Path, Path] = {}
    for sweep in sweeps:
        folder = Path("sequences", sequence, "predictions") if (sequence := _sequence(sweep)) else Path()
        if (other := sources.setdefault(name := folder / f"{sweep.stem}.label", sweep)) != sweep:
            raise PointDataError(out / name, f"would be the output of both {other} and {sweep}")
    return {sweep: name for name, sweep in sources.items()}


def _test_sweeps(sweeps: list[Path], source: Path, evaluation: Evaluation) -> list[Path]:
    sweeps = [sweep for sweep in sweeps if _sequence(sweep) in semantickitti.TEST]
    if not sweeps:
        raise PointDataError(source, "has none of the sequences 11 to 21 that a submission holds; write to a folder")
    if len(sweeps) != (whole := sum(semantickitti.SCANS[name] for name in semantickitti.TEST)):
        evaluation.placement.notice(
            f"the archive has {len(sweeps):,} of the scans, but a submission needs all {whole:,}"
        )
    return sweeps
