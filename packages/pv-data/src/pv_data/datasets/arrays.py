"""NumPy's .npy files."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from pv_data.errors import PointDataError
from pv_data.files import naming


def read_array(path: Path) -> np.ndarray:
    """An array of numbers, mapped into memory."""
    with naming(path):
        try:
            array = np.lib.format.open_memmap(path, "r")  # which refuses pickles
        except (ValueError, TokenError) as error:
            raise PointDataError(path, f"is cut short, or not a NumPy array of numbers ({error})") from error
    if array.dtype.kind not in "iuf":
        raise PointDataError(path, f"expected numbers, not {array.dtype}")
    return np.asarray(array)
