"""Inputs and pairs of networks, shared by tests and benchmarks.

Where `data` is None, generated surfaces that fill as many voxels stand in for the real ones.
"""

import json
import os
import shutil
import tarfile
import tempfile
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from pv_data.synthetic import generate_points
from pv_models import create_model
from pv_models.profiling import calibrating

from .plain import PLAIN, unsettle

CLOUDS = 8
# The batches that the paper times, as clouds and points in each: by name, or else by task.
BATCHES = {
    "shapenet": (8, 2048),
    "kitti": (32, 1024),
    "modelnet40": (16, 2048),
    "semantickitti": (1, 120_000),
    "pvcnn2.s3dis": (4, 8192),
    "pointcnn.s3dis": (16, 2048),
}
CAR, CAR_FOLDER = 3, "02958343"  # ShapeNet Part's category, and its synset


def data_folder():
    """None if PV3D_GENERATED asks for generated inputs."""
    if os.environ.get("PV3D_GENERATED"):
        return None
    if not os.environ.get("PV3D_DATA"):
        raise RuntimeError("set PV3D_DATA to the folder of real scans that docs/contributing.md describes")
    return Path(os.environ["PV3D_DATA"])


@cache
def _read(tile):
    if isinstance(tile, int):
        return generate_points(seed=tile, size=100, density=20)[0]
    import laspy

    return laspy.read(tile).xyz


def _tiles(data):
    """Files, or seeds."""
    return sorted((data / "lidarhd/train").glob("*.laz")) if data else range(8)


def real_blocks(data, clouds, points):
    """(clouds * points, 3): random 20 m blocks of aerial lidar, one from each file in turn, in the unit ball."""
    files, random, blocks = _tiles(data), np.random.default_rng(0), []
    for number in range(clouds):
        xyz = _read(files[number % len(files)])
        block = xyz[(np.abs(xyz - random.choice(xyz))[:, :2] < 10).all(1)]
        block = random.choice(block, points, replace=len(block) < points)
        block -= block.mean(0)
        blocks.append(block / np.linalg.norm(block, axis=1).max())
    return torch.from_numpy(np.concatenate(blocks)).float()


def real_scan(data, points):
    """(points, 3), in metres: aerial lidar at its own density and in its own order, tile after tile along x."""
    tiles, edge = [], 0.0
    for path in reversed(_tiles(data)):
        xyz = _read(path) - _read(path).min(0) + [edge, 0, 0]
        tiles.append(xyz[np.sort(xyz[:, 0].argsort(kind="stable")[:points])])
        edge, points = xyz[:, 0].max(), points - len(tiles[-1])
        if not points:
            return torch.from_numpy(np.concatenate(tiles)).float()
    raise ValueError(f"the training tiles are {points:,} points short")


def voxel_coords(pos, size):
    """(V, 3) int32: the occupied cells of a grid, in the order in which the points reach them."""
    cells = ((pos - pos.amin(0)) / size).int()
    return cells[np.sort(np.unique(cells.numpy(), axis=0, return_index=True)[1])]


@cache
def _cars(data):
    with tarfile.open(data / "shapenet_part/shapenet_part.tar.xz") as archive:
        return [archive.extractfile(file).read() for file in archive if f"{CAR_FOLDER}/points/" in file.name]


def _generated_car(seed):
    """(2048, 3): the surfaces of a body, its cabin and its seats, which are rounded boxes."""
    random = np.random.default_rng(seed)
    part = random.choice(3, 2048, p=[0.65, 0.2, 0.15])
    half = np.array([[0.92, 0.2, 0.37], [0.42, 0.13, 0.3], [0.25, 0.08, 0.2]]) * random.uniform(0.9, 1.1, (3, 3))
    around = random.normal(size=(2048, 3))
    xyz = around / np.linalg.norm(around, 4, axis=1, keepdims=True) * half[part]
    xyz[part == 1, 1] += 0.22
    xyz -= xyz.mean(0)
    return xyz / np.linalg.norm(xyz, axis=1).max()


def real_cars(data, clouds, points):
    """(clouds * points, 3): ShapeNet cars, in the unit ball. They have 2,048 points, which repeat beyond that."""
    if data:
        cars = [np.loadtxt(text.splitlines()) for text in islice(cycle(_cars(data)), clouds)]
    else:
        cars = map(_generated_car, range(clouds))
    return torch.from_numpy(np.concatenate([np.resize(car, (points, 3)) for car in cars])).float()


@cache
def _frustums(data):
    """Each object in the sample's frames: its category, and points (4096, 4) drawn from its frustum."""
    from pv_data.datasets.kitti.download import Download
    from pv_data.datasets.kitti.frustums import cut_frustums

    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, PV3D_CACHE=folder):
        download = Download(unpack(data, "kitti_object", Path(folder, "kitti")))
        found = cut_frustums(download, download.labels(download.frames()), labelled=True)
        random = np.random.default_rng(0)
        return [(int(kind), found.draw(i, 4096, random).points) for i, kind in enumerate(found.objects["type"])]


def _generated_frustum(seed):
    """The near side of a car, before a wedge of ground, with as many distinct points as a frustum at 20 m has."""
    random = np.random.default_rng(seed)
    car = 2 * _generated_car(seed)[:500]
    ground = random.uniform([-0.1, 0.05, 1], [0.1, 0.05, 1], (150, 3)) * random.uniform(18, 45, (150, 1))
    xyz = np.concatenate([car[car[:, 2] < 0] + [0, 0.5, 20], ground])
    return 0, random.choice(np.c_[xyz, random.random(len(xyz))], 4096)


def real_frustums(data, clouds, points):
    """pos, reflectance and category of the frustums of KITTI's objects, drawn with replacement as published."""
    category, drawn = zip(
        *(islice(cycle(_frustums(data)), clouds) if data else map(_generated_frustum, range(clouds))), strict=True
    )
    table = torch.from_numpy(np.concatenate([np.resize(rows, (points, 4)) for rows in drawn])).float()
    return table[:, :3].contiguous(), table[:, 3:].contiguous(), torch.tensor(category)


@cache
def _sweeps(data):
    with tarfile.open(data / "semantickitti/semantickitti.tar.xz") as archive:
        files = {file.name: archive.extractfile(file).read() for file in archive if file.name.endswith(".bin")}
    return [np.frombuffer(files[name], "<f4").reshape(-1, 4) for name in sorted(files)]


def _generated_sweep(seed):
    """One turn of 64 beams over flat ground, in a street whose walls come and go."""
    random = np.random.default_rng(seed)
    up, round = np.meshgrid(np.radians(np.linspace(2, -24.8, 64)), np.linspace(-np.pi, np.pi, 1920), indexing="ij")
    reach = np.minimum(random.uniform(6, 40, 48).repeat(40), 1.73 / np.tan(-up).clip(1e-3))
    reach = reach + random.normal(0, 0.02, up.shape)
    columns = reach * np.cos(round), reach * np.sin(round), reach * np.tan(up), random.random(up.shape)
    return np.stack(columns, 2).reshape(-1, 4)


def _sweeps_in_turn(data, clouds):
    return islice(cycle(_sweeps(data)), clouds) if data else map(_generated_sweep, range(clouds))


def real_sweeps(data, clouds, points):
    """pos, in metres from the sensor, and remission: of each of SemanticKITTI's scans, the points nearest to it."""
    sweeps = _sweeps_in_turn(data, clouds)
    kept = [rows[np.sort(np.linalg.norm(rows[:, :3], axis=1).argsort(kind="stable")[:points])] for rows in sweeps]
    table = torch.from_numpy(np.concatenate([np.resize(rows, (points, 4)) for rows in kept])).float()
    return table[:, :3].contiguous(), table[:, 3:].contiguous()


def real_spheres(data, clouds):
    """pos, remission and batch of what PIDS trains on: the points within 4 m of a random one, of each scan in turn."""
    sweeps = _sweeps_in_turn(data, clouds)
    random = np.random.default_rng(0)
    spheres = [rows[np.linalg.norm((rows - random.choice(rows))[:, :3], axis=1) < 4] for rows in sweeps]
    table = torch.from_numpy(np.concatenate(spheres)).float()
    batch = torch.repeat_interleave(torch.tensor([len(sphere) for sphere in spheres]))
    return table[:, :3].contiguous(), table[:, 3:].contiguous(), batch


def unpack(data, name, folder):
    """The folder, with one of the sample archives in it, and the text files that lie beside that."""
    with tarfile.open(data / name / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    for text in (data / name).glob("*.txt"):
        shutil.copyfile(text, folder / text.name)
    return folder


def sample_cars(data, folder, most=None):
    """The root of the ShapeNet sample, unpacked in the folder. Its lists name only the cars, or the first of them."""
    [root] = (path.parent for path in unpack(data, "shapenet_part", folder).glob("*/train_test_split"))
    for path in root.glob("train_test_split/*.json"):
        cars = [name for name in json.loads(path.read_text("utf-8")) if CAR_FOLDER in name]
        path.write_text(json.dumps(cars[:most]), "utf-8")
    return root


def task_of(name):
    return name.partition(".")[2].partition("_")[0]


def published_batch(name):
    return BATCHES.get(name) or BATCHES.get(task_of(name), (CLOUDS, 4096))


def real_batch(model, name, clouds=None, points=None):
    """The arguments of a call to the model: KITTI's frustums or scans; else cars or blocks, with random features."""
    clouds, points = (size or default for size, default in zip((clouds, points), published_batch(name), strict=True))
    batch = torch.arange(clouds * points) // points
    if task_of(name) == "kitti":
        pos, feat, category = real_frustums(data_folder(), clouds, points)
        return pos, feat, batch, category
    if task_of(name) == "semantickitti":
        return *real_sweeps(data_folder(), clouds, points), batch
    pos = (real_cars if task_of(name) in ("shapenet", "modelnet40") else real_blocks)(data_folder(), clouds, points)
    if name.startswith("pointcnn.s3dis"):  # it ranks neighbours, which tie on lidar's lattice of coordinates
        pos += 1e-5 * torch.randn(pos.shape, generator=torch.Generator().manual_seed(0))
    feat = torch.rand(len(pos), model.config.in_channels, generator=torch.Generator().manual_seed(0))
    category = (torch.full((clouds,), CAR),) if model.config.categories else ()
    return pos, feat, batch, *category


def twins(name, width, resolution=1.0):
    """Our network and the plain one, in eval mode, with the same random weights and uneven statistics. For tests."""
    family, preset = name.split(".")
    return _with_ours(unsettle(PLAIN[family](preset, width, resolution)).eval(), name, width, resolution)


def calibrated_twins(name, width, resolution=1.0, shape=()):
    """The same, with the statistics of a real batch. For timing, which depends on how many activations are zero."""
    family, preset = name.split(".")
    args = real_batch(create_model(name, width=width), name, *shape)
    torch.manual_seed(0)
    plain = PLAIN[family](preset, width, resolution).eval()
    with calibrating(plain):
        plain.flat(*args)
        if task_of(name) == "kitti":  # random weights may mask nothing, which would leave the box networks no work
            logits = plain.flat(*args)[0]
            plain.inst_seg_net.classifier[-1].bias[0] += (logits[:, 1] - logits[:, 0]).mean()
            plain.flat(*args)
    return _with_ours(plain, name, width, resolution)


def _with_ours(plain, name, width, resolution=1.0):
    model = create_model(name, width=width, resolution=resolution).eval()
    model.load_state_dict(plain.convert(plain.state_dict(), model))
    return model, plain
