"""Random changes to a cloud, as a recipe lists them."""

import numpy as np

from pv_models.recipes import Recipe


def turn(pos: np.ndarray, recipe: Recipe, random: np.random.Generator) -> np.ndarray:
    """Rotate about z and mirror, which keeps every distance."""
    angle = random.uniform(0, 2 * np.pi) * recipe.rotate
    cos, sin = np.cos(angle), np.sin(angle)
    signs = [random.choice([-1, 1]) if axis in recipe.mirror else 1 for axis in "xyz"]
    return pos @ (np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) * signs).astype(np.float32)


def augment(pos: np.ndarray, recipe: Recipe, random: np.random.Generator) -> np.ndarray:
    """Turn, scale about the origin, shift and jitter. pos (N, 3) float32 is not changed."""
    pos = turn(pos, recipe, random)
    pos *= random.uniform(*recipe.scale) * random.uniform(*recipe.stretch, 3)
    pos += random.uniform(-recipe.shift, recipe.shift, 3)
    if recipe.jitter:
        pos += recipe.jitter * random.standard_normal(pos.shape, np.float32)
    return pos
