"""Folders of result files, as KITTI's evaluators read them."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pv_data.datasets.kitti.labels import format_results
from pv_data.errors import PointDataError
from pv_data.files import naming


def write_results(folder: Path, frames: Sequence[int], results: np.ndarray) -> None:
    """Create folder/data, whole or not at all, with a file for each frame that is empty if it has no result."""
    results = results[np.argsort(results["frame"], kind="stable")]
    starts, stops = (np.searchsorted(results["frame"], frames, side) for side in ("left", "right"))
    with naming(data := folder / "data"):
        if data.exists():
            raise PointDataError(data, "already exists")
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".part", ".pv3d-", folder) as private:
            (draft := Path(private, "data")).mkdir()  # with the usual permissions
            for frame, start, stop in zip(frames, starts, stops, strict=True):
                (draft / f"{frame:06d}.txt").write_text(format_results(results[start:stop]), newline="\n")
            draft.rename(data)
