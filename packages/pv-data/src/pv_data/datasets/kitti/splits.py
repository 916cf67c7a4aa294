"""Lists of frames. KITTI itself publishes no validation split."""

from collections import Counter
from pathlib import Path

from pv_data.datasets.kitti.records import frame_id, read_records
from pv_data.errors import PointDataError


def read_split(path: Path) -> list[int]:
    """The frames of a list, in rising order."""

    def parse(fields: list[str]) -> int:
        if len(fields) > 1:
            raise ValueError(f"expected one frame id on each line; found {' '.join(fields)[:60]!r}")
        return frame_id(fields[0])

    counts = Counter(read_records(path, parse))
    if not counts:
        raise PointDataError(path, "lists no frame")
    if repeated := [frame for frame, count in counts.items() if count > 1]:
        raise PointDataError(path, f"lists frame {repeated[0]:06d} more than once")
    return sorted(counts)
