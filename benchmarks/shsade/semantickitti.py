import torch

from ..harness import pick
from ..inputs import data_folder, real_sweeps
from .rows import CONVENTION, table

SCANS = 4
POINTS, SHARED = pick((124_668, 120_000), (4000, 4000))  # the sample's first scan has so many, and all have so many
SPHERES, RADIUS = pick(10, 2), pick(4.0, 0.5)


def spheres(pos, feat):
    """A batch of the points around random ones, from each of the scans (SCANS, N, C) in turn."""
    centres = torch.randint(pos.shape[1], (SPHERES,), generator=torch.Generator().manual_seed(0))
    scan = torch.arange(SPHERES) % len(pos)
    batch, point = ((pos[scan] - pos[scan, centres, None]).norm(dim=2) < RADIUS).nonzero(as_tuple=True)
    return pos[scan[batch], point], feat[scan[batch], point], batch


def measure(device):
    whole = {"scan_": real_sweeps(data_folder(), 1, POINTS)}
    crops = spheres(*(rows.unflatten(0, (SCANS, -1)) for rows in real_sweeps(data_folder(), SCANS, SHARED)))
    rows = table("semantickitti", device, lambda family: {"spheres_": crops} | whole if family in CONVENTION else whole)
    sizes = f"The {SPHERES} spheres have {len(crops[0]):,} points together, and the scan has {POINTS:,}."
    return rows.drop(columns=["spheres_points", "scan_points"]), sizes
