"""The k best candidates of LANES queries at once, a query to a lane.

`keys` and `rows` are (k, LANES), and each column is sorted by key, then by row. A key is a squared distance.
"""

from typing import Any

import numpy as np

from pv_ops._jit import inline
from pv_ops._lanes import as_integer, count, load, maximum, minimum, splat, sqrt, store, where

NO_ROW = 2**31 - 1
_RUN = 64  # queries that a thread takes in a row; short runs spread a crowded region over all threads


@inline
def is_mine(query: int, part: int, parts: int) -> bool:
    return query // _RUN % parts == np.int64(part)


@inline
def clear(keys: np.ndarray, rows: np.ndarray, limit: float, blank: int) -> None:
    """Only what precedes (limit, blank) will enter: a blank of -1 shuts out the limit itself, and NO_ROW admits it."""
    for slot in range(len(keys)):
        store(keys, slot, 0, splat(keys.dtype.type(limit)))
        store(rows, slot, 0, splat(rows.dtype.type(blank)))


@inline
def precedes(key: Any, row: Any, keys: np.ndarray, rows: np.ndarray, slot: int) -> Any:
    """The lanes in which (key, row) comes before what the slot holds."""
    bits = as_integer(key)
    return where(load(rows, slot, 0) > row, bits - 1, bits) < as_integer(load(keys, slot, 0))


@inline
def offer(key: Any, row: int, keys: np.ndarray, rows: np.ndarray) -> None:
    """Insert one point, which has a key in each lane, wherever it is among the best."""
    last = len(keys) - 1
    ahead = precedes(key, row, keys, rows, last)
    if not count(ahead):
        return
    new = splat(rows.dtype.type(row))
    # What belongs in a slot, unless the one before it moves down.
    next_key, next_row = minimum(key, load(keys, last, 0)), where(ahead, new, load(rows, last, 0))
    for slot in range(last - 1, -1, -1):
        old_key, old_row = load(keys, slot, 0), load(rows, slot, 0)
        ahead = precedes(key, row, keys, rows, slot)
        store(keys, slot + 1, 0, maximum(next_key, old_key))
        store(rows, slot + 1, 0, where(ahead, old_row, next_row))
        next_key, next_row = minimum(key, old_key), where(ahead, new, old_row)
    store(keys, 0, 0, next_key)
    store(rows, 0, 0, next_row)


@inline
def offer_row(key: Any, row: int, keys: np.ndarray, rows: np.ndarray) -> None:
    """`offer`, for less, where the slots were cleared to the only key that can enter."""
    ahead = precedes(key, row, keys, rows, len(keys) - 1)
    if count(ahead):
        moving = where(ahead, splat(rows.dtype.type(row)), NO_ROW)
        for slot in range(len(rows)):
            old = load(rows, slot, 0)
            store(rows, slot, 0, minimum(moving, old))
            moving = maximum(moving, old)


@inline
def finish(keys: np.ndarray, rows: np.ndarray, blank: int) -> None:
    """Turn keys into distances, and blanks into -1 and inf."""
    for slot in range(len(keys)):
        unused = load(rows, slot, 0) == blank
        store(keys, slot, 0, where(unused, splat(keys.dtype.type(np.inf)), sqrt(load(keys, slot, 0))))
        store(rows, slot, 0, where(unused, splat(rows.dtype.type(-1)), load(rows, slot, 0)))


@inline
def copy_lane(source: np.ndarray, lane: int, out: np.ndarray, query: int) -> None:
    for slot in range(out.shape[1]):
        out[np.uint64(query), slot] = source[slot, np.uint64(lane)]
