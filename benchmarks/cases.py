"""A call to every public operator, on a real batch. asv and pytest-benchmark both time these."""

import inspect
from functools import cached_property, partial
from importlib.util import find_spec

import torch

import pv_ops
from pv_models.layers.kpconv import kernel_points

from .harness import check_close, pick
from .inputs import data_folder, real_blocks

CLOUDS, POINTS = pick((8, 4096), (2, 256))
CHANNELS, RESOLUTION, CELL = 64, 32, 1 / 32


class Scene:
    """Lidar blocks in the unit ball, and what cases derive from them, each built when it is first needed."""

    def __init__(self, device="cpu", clouds=CLOUDS, points=POINTS):
        torch.manual_seed(0)
        self.clouds, self.points = clouds, points
        self.pos = real_blocks(data_folder(), clouds, points).to(device)
        self.batch = torch.arange(clouds, device=device).repeat_interleave(points)
        self.feat = self.features(self.pos)
        self.few, self.few_batch = self.pos[::8].clone(), self.batch[::8].clone()
        self.to_few = {"batch": self.batch, "query_batch": self.few_batch}
        self.from_few = {"batch": self.few_batch, "query_batch": self.batch}

    def randn(self, *shape):
        return torch.randn(shape, device=self.pos.device)

    def features(self, rows):
        return self.randn(len(rows), CHANNELS)

    @cached_property
    def unit(self):
        return pv_ops.to_unit_cube(self.pos, self.batch)

    @cached_property
    def grid(self):
        return pv_ops.voxel_grid(self.unit, RESOLUTION, self.batch)

    @cached_property
    def near(self):
        return pv_ops.cover(self.grid.occupied.keys, self.clouds, RESOLUTION, 1)

    @cached_property
    def cells(self):
        return pv_ops.grid_subsample(self.pos, CELL, batch=self.batch)

    @cached_property
    def table(self):
        return pv_ops.submanifold_map(self.cells.coords, 3, batch=self.cells.batch)

    @cached_property
    def neighbours(self):
        index, _ = pv_ops.radius_search(self.pos, self.pos, 2.5 * CELL, 24, batch=self.batch)
        return pv_ops.Neighbours(self.pos, self.pos, index)

    @cached_property
    def kernel(self):
        """13 kernel points, and their extent."""
        return 2.5 * CELL * kernel_points(13).to(self.pos.device), 1.2 * CELL

    @cached_property
    def corners(self):
        """The rows of `near` around each point, and their weights."""
        return self.near.find(self.grid.corners), self.grid.weights


def call(*args, **kwargs):
    return args, kwargs


# The name is the operator's, then any variant after a comma. Tables that we built go unchecked, as in layers.
CASES = {
    "knn": lambda s: call(s.pos, s.few, 16, **s.to_few),
    "knn, features": lambda s: call(feat := s.features(s.few), feat, 16, batch=s.few_batch),
    "ball_query": lambda s: call(s.pos, s.few, 0.1, 32, **s.to_few),
    "radius_search": lambda s: call(s.pos, s.few, 0.1, 32, **s.to_few),
    "furthest_point_sample": lambda s: call(s.pos, s.points // 4, batch=s.batch),
    "interpolation_weights": lambda s: call(s.few, s.pos, **s.from_few),
    "interpolate": lambda s: call(s.features(s.few), s.few, s.pos, **s.from_few),
    "grid_subsample": lambda s: call(s.pos, CELL, batch=s.batch),
    "submanifold_map": lambda s: call(s.cells.coords, 3, batch=s.cells.batch),
    "strided_map": lambda s: call(s.cells.coords, 2, 2, batch=s.cells.batch),
    "transposed_map": lambda s: call(s.table, len(s.table), check=False),
    "batch_offsets": lambda s: call(s.batch),
    "to_unit_cube": lambda s: call(s.pos, s.batch),
    "voxel_grid": lambda s: call(s.unit, RESOLUTION, s.batch),
    "cover": lambda s: call(s.grid.occupied.keys, s.clouds, RESOLUTION, 1, check=False),
    "kernel_map": lambda s: call(s.grid.occupied, s.near),
    "voxelize": lambda s: call(s.feat, s.grid),
    "devoxelize": lambda s: call(s.features(s.near), s.grid, s.near),
    "weighted_gather": lambda s: call(s.features(s.near), *s.corners, check=False),
    "weighted_scatter": lambda s: call(s.feat, *s.corners, len(s.near), check=False),
    "gather_max": lambda s: call(s.feat, s.neighbours.index, check=False),
    "kernel_sum": lambda s: call(s.feat[:, :16].contiguous(), s.neighbours, *s.kernel),
    "kernel_depthwise": lambda s: call(s.feat, s.neighbours, *s.kernel, s.randn(13, CHANNELS), gate=s.randn(2, 14, 13)),
    "segment_sum": lambda s: call(s.feat, s.cells.offsets, check=False),
    "segment_mean": lambda s: call(s.feat, s.cells.offsets, check=False),
    "segment_max": lambda s: call(s.feat, s.cells.offsets, check=False),
    "table_conv": lambda s: call(s.features(s.table), s.randn(27, CHANNELS, CHANNELS), s.table, check=False),
    "linear": lambda s: call(s.feat, s.randn(CHANNELS, 256), s.randn(256), slope=0.0),
    "batch_norm": lambda s: call(s.feat, *s.randn(2, CHANNELS).sigmoid(), slope=0.0),
    "dropout": lambda s: call(torch.ones_like(s.feat), 0.3),
}
EXTRAS = {  # each optional backend's library, and its operators
    "scatter": ("torch_scatter", ["segment_sum", "segment_mean", "segment_max"]),
    "spconv": ("spconv", ["table_conv"]),
}


def operator(case):
    return getattr(pv_ops, case.partition(",")[0])


def backends(case):
    """The default, the reference if the operator has backends, and the optional ones that are installed."""
    if "backend" not in inspect.signature(operator(case)).parameters:
        return ["auto"]
    extras = [backend for backend, (library, names) in EXTRAS.items() if case in names and find_spec(library)]
    return ["auto", "reference", *extras]


def runs(case, scene):
    """The call on each backend."""
    args, kwargs = CASES[case](scene)
    run = partial(operator(case), *args, **kwargs)
    return {backend: run if backend == "auto" else partial(run, backend=backend) for backend in backends(case)}


def check(case, answers):
    """Every backend agrees with the reference."""
    for backend in answers.keys() - {"reference"} if "reference" in answers else ():
        got, want = answers[backend], answers["reference"]
        if case == "dropout":  # each draws its own mask
            check_close(backend, got.flatten().sort().values, want.flatten().sort().values, share=0.98)
        else:
            check_close(backend, got, want)
