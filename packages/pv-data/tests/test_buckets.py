from contextlib import closing
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pv_data import buckets


@given(st.lists(st.integers(1, 200), min_size=1, max_size=4), st.sampled_from([1, 500, 2**20]))
def test_records_come_back_from_memory_or_disk(sizes, memory):
    cells = np.random.default_rng(0).choice([-(2**31), -1, 0, 2**31 - 1], (sum(sizes), 2))
    with patch.object(buckets, "MEMORY_BYTES", memory), closing(buckets.Buckets(np.dtype("i8"))) as store:
        for rows in np.split(np.arange(len(cells)), np.cumsum(sizes)[:-1]):
            store.add(cells[rows], rows, 7)
            store.get([(7, 0, 0)])  # reading must not disturb the next write
        for cell in [*np.unique(cells, axis=0).tolist(), [5, 5]]:
            assert sorted(store.get([(7, *cell)])) == np.flatnonzero((cells == cell).all(1)).tolist()
