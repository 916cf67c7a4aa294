"""S3DIS: raw rooms, or the HDF5 blocks that PVCNN's authors make from them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pv_data.datasets.cache import Bar, Prepared, no_bar, prepare
from pv_data.datasets.s3dis.layout import RoomFiles
from pv_data.datasets.s3dis.raw import read_objects
from pv_data.datasets.s3dis.room import Room


def read_room(files: RoomFiles) -> Room:
    """A room with its windows. Those of a raw room are drawn from its name alone."""
    if files.objects:
        return Room.cut(*read_objects(files), np.random.default_rng(list(files.name.lower().encode())))
    from pv_data.datasets.s3dis.hdf5 import read_blocks  # here, as raw rooms need no h5py

    return read_blocks(files)


def prepare_rooms(root: Path, rooms: Sequence[RoomFiles], bar: Bar = no_bar) -> Prepared:
    """The rooms in the cache, each as the arguments of `Room`."""
    named = {room.name: room for room in rooms}
    sources = {name: room.sources for name, room in named.items()}
    return prepare("s3dis", root, sources, lambda name: [read_room(named[name])._asdict()], version=1, bar=bar)
