from ..harness import pick
from ..inputs import data_folder, real_spheres, real_sweeps
from .rows import CONVENTION, table

SPHERES, POINTS = pick((10, 124_668), (1, 4000))  # the second is all of the sample's first scan


def measure(device):
    whole, crops = {"scan_": real_sweeps(data_folder(), 1, POINTS)}, real_spheres(data_folder(), SPHERES)
    rows = table("semantickitti", device, lambda family: {"spheres_": crops} | whole if family in CONVENTION else whole)
    sizes = f"The spheres have {len(crops[0]):,} points together, and the scan has {POINTS:,}."
    return rows.drop(columns=["spheres_points", "scan_points"]), sizes
