import tarfile
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from pv_data.datasets.shapes import read_shape

from ..harness import pick
from ..inputs import data_folder, real_cars
from .rows import table

SHAPES = pick(16, 2)
POINTS = {"pointnet": 1024, "dgcnn": 1024, "sonet": 2048, "pids": 10_000}  # at which each reached its accuracy


def shapes(data):
    """(SHAPES, 10000, 3): the surfaces of the sample's ModelNet40 meshes, in turn."""
    if not data:
        return real_cars(None, SHAPES, 10_000).unflatten(0, (SHAPES, -1))
    with tarfile.open(data / "modelnet/modelnet_off.tar.xz") as archive, TemporaryDirectory() as folder:
        archive.extractall(folder, filter="data")
        meshes = [read_shape(path) for path in sorted(Path(folder).glob("ModelNet40/*/*/*.off"))]
    return torch.from_numpy(np.stack([*islice(cycle(meshes), SHAPES)]))


def measure(device):
    surfaces = shapes(data_folder())

    def inputs(family):
        pos = surfaces[:, : pick(POINTS[family], 256)].flatten(0, 1)
        return {"": (pos, pos[:, :0], torch.arange(len(pos)) * SHAPES // len(pos))}

    return table("modelnet40", device, inputs), f"Figures are those of a batch of {SHAPES} shapes."
