"""Inputs and pairs of networks, shared by tests and benchmarks."""

import os
from pathlib import Path

import laspy
import numpy as np
import torch

from pv_models import create_model
from pv_models.authors import convert

from .plain import PlainPVCNN, unsettle


def data_folder():
    if not os.environ.get("PV3D_DATA"):
        raise NotImplementedError("PV3D_DATA is not set")  # asv skips the benchmark
    return Path(os.environ["PV3D_DATA"])


def real_blocks(data, clouds, points):
    """(clouds * points, 3): random 20 m blocks of aerial lidar, one from each file in turn, in the unit ball."""
    files, random, blocks = sorted((data / "lidarhd/train").glob("*.laz")), np.random.default_rng(0), []
    for number in range(clouds):
        xyz = laspy.read(files[number % len(files)]).xyz
        block = xyz[(np.abs(xyz - random.choice(xyz))[:, :2] < 10).all(1)]
        block = random.choice(block, points, replace=len(block) < points)
        block -= block.mean(0)
        blocks.append(block / np.linalg.norm(block, axis=1).max())
    return torch.from_numpy(np.concatenate(blocks)).float()


def twins(preset, width, resolution=1.0):
    """Our network and the plain one, in eval mode, with the same random weights and statistics."""
    plain = unsettle(PlainPVCNN(preset, width, resolution)).eval()
    model = create_model(f"pvcnn.{preset}", width=width, resolution=resolution).eval()
    model.load_state_dict(convert(plain.state_dict(), model))
    return model, plain
