"""A labelled aerial lidar tile made from a seed, for tests and demonstrations."""

from datetime import date
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from pv_data.files import new_file

GROUND, VEGETATION, BUILDING = 2, 5, 6
_ORIGIN = np.array([650_000.0, 6_860_000.0, 0.0])
_PLOT_M = 28.0  # each building has a square plot of about this side
_RETURNS_PER_PULSE = 1.2  # roughly, over a whole tile


def generate_tile(path: Path, *, seed: int, size: float = 100.0, density: float = 10.0) -> None:
    """Write a new LAS 1.4 file of ground (2), vegetation (5) and buildings (6). A .laz name compresses it.

    Args:
        seed: The same arguments give the same bytes.
        size: Side of the square in metres. From 30 up, all three classes occur.
        density: Approximate points per square metre.
    """
    import laspy  # here, as `generate_points` does without

    from pv_data.io.las_writer import is_laz

    compress = is_laz(path)
    xyz, fields = generate_points(seed=seed, size=size, density=density)
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = np.full(3, 0.01), _ORIGIN
    header.global_encoding.wkt = True  # required of this point format
    header.generating_software, header.creation_date = "pv3d", date(2025, 1, 1)
    las = laspy.LasData(header)
    las.x, las.y, las.z = (xyz + _ORIGIN).T
    for name, values in fields.items():
        las[name] = values
    with new_file(path) as file:
        las.write(file, do_compress=compress)


def generate_points(*, seed: int, size: float, density: float) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The points of `generate_tile`: (N, 3) metres from the tile's corner, and their LAS fields by name."""
    if not (0 < size < np.inf and 0 < density < np.inf):
        raise ValueError(f"size and density must be positive, not {size} and {density}")
    rng = np.random.default_rng(seed)
    pulses = max(1, round(size * size * density / _RETURNS_PER_PULSE))
    xy = rng.uniform(0, size, (pulses, 2))
    xy = xy[np.lexsort((xy[:, 0], xy[:, 1] // 0.5))]  # scan lines

    waves = rng.normal(0, 0.05, (2, 6))  # radians per metre
    slope, base = rng.normal(0, 0.04, 2), rng.uniform(20, 400)
    ground = base + xy @ slope + np.sin(xy @ waves + rng.uniform(0, 7, 6)) @ rng.uniform(0.1, 0.7, 6)
    solid, built = _buildings(rng, xy, ground, size)
    foliage = ground[:, None] + _foliage(rng, xy, built, size)

    # One column per possible return, from the top: up to three in foliage, then the ground or a building.
    z = np.column_stack([foliage, solid])
    hit = (z > solid[:, None] + 0.2) & (rng.random(z.shape) < [0.8, 0.45, 0.3, 0])
    hit[:, 3] = rng.random(pulses) < 0.7 ** hit.sum(axis=1)
    pulse, layer = np.nonzero(hit)
    codes = np.where(layer < 3, VEGETATION, np.where(built[pulse], BUILDING, GROUND))
    returns = hit.sum(axis=1)[pulse]
    patches = np.sin(xy[pulse] @ rng.normal(0, 0.2, (2, 4))).sum(axis=1)
    brightness = np.where(codes == VEGETATION, 800, 1000) / np.sqrt(returns)

    fields = {
        "classification": codes,
        "return_number": hit.cumsum(axis=1)[hit],
        "number_of_returns": returns,
    }
    xyz = np.column_stack([xy[pulse], z[hit] + rng.normal(0, 0.03, len(pulse))])
    fields["intensity"] = (brightness * rng.lognormal(0.15 * patches, 0.3)).astype(np.uint16)
    return xyz, fields | {"gps_time": 300_000 + pulse * 1e-5}


def _buildings(
    rng: np.random.Generator, xy: np.ndarray, ground: np.ndarray, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """(P,) height of the solid surface under each pulse, and (P,) whether it is a building."""
    side = max(1, int(size / _PLOT_M))
    count, pitch = side * side, size / side
    cell = (xy // pitch).astype(int)
    plot = cell[:, 0] * side + cell[:, 1]
    half = rng.uniform([4, 3], [10, 6], (count, 2))[plot]
    centre = (cell + 0.5 + rng.uniform(-0.08, 0.08, (count, 2))[plot]) * pitch
    turned = (xy - centre) @ [1, 1j] * np.exp(1j * rng.uniform(0, np.pi, count))[plot]
    inset = half - np.abs(np.column_stack([turned.real, turned.imag]))  # metres inside each pair of walls
    occupied = rng.permutation(count) < 0.75 * count
    built = occupied[plot] & (inset > 0).all(axis=1)

    level = np.bincount(plot, ground, count) / np.bincount(plot, minlength=count).clip(1)
    eaves = (level + 3 + rng.gamma(2, 2, count))[plot]
    gradient = (rng.uniform(0.3, 1.0, count) * (rng.random(count) < 0.6))[plot]  # 0 for a flat roof
    roof = np.maximum(eaves + gradient * inset[:, 1], ground + 1)
    roof = np.where(inset.min(axis=1) < 0.2, rng.uniform(ground, roof), roof)  # the rim stands in for walls
    return np.where(built, roof, ground), built


def _foliage(rng: np.random.Generator, xy: np.ndarray, built: np.ndarray, size: float) -> np.ndarray:
    """(P, 3) descending heights above ground at which a pulse may meet leaves; -inf where there are none."""
    count = max(4, round(size * size / 110))
    stems = rng.choice(xy[~built] if not built.all() else xy, count)
    tree = np.arange(count) % 2 == 0  # the others are bushes
    top = np.where(tree, rng.uniform(5, 22, count), rng.uniform(0.8, 3, count))
    radius = np.where(tree, 1 + top * rng.uniform(0.12, 0.28, count), rng.uniform(0.8, 2.2, count))
    half_depth = top * rng.uniform(0.25, 0.45, count)

    distance, near = KDTree(stems).query(xy, k=4)  # (P, 4)
    inside = 1 - (distance / radius[near]) ** 2 + rng.normal(0, 0.1, near.shape)  # ragged ellipsoids
    reach = half_depth[near] * np.sqrt(inside.clip(0))
    surface = np.where(inside > 0, (top - half_depth)[near] + reach, -np.inf)
    highest = np.arange(len(xy)), surface.argmax(axis=1)
    depth = rng.exponential([0.15, 0.5, 0.5], (len(xy), 3)).cumsum(axis=1)  # 2 is the crown's underside
    return np.where(depth < 2, surface[highest][:, None] - depth * reach[highest][:, None], -np.inf)
