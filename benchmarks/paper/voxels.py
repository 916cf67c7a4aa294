from statistics import fmean

import torch

import pv_ops
from pv_models import create_model

from ..harness import pick
from ..inputs import real_batch
from .charts import OURS, PAPER, logarithmic, panels
from .cost import WARM_UP, memory_mb, shape_of
from .published import beside

NAME, CLOUDS = "unet3d.shapenet", 16
RESOLUTIONS = 8, 16, 32, 48, 64, 96, 128, 192, 256
CPU_VOXELS, GPU_VOXELS = pick(2**17, 2**13), 2**22  # the most in a batch that is really run
VOXEL_BYTES = 20_000  # a generous bound on what training takes for each


def distinguishable(pos, resolution):
    """The share of a shape's points that are alone in their voxel."""
    return float((pv_ops.voxel_grid(pv_ops.to_unit_cube(pos), resolution).share == 1).double().mean())


def affordable(device):
    if device.type != "cuda":
        return CPU_VOXELS
    return min(torch.cuda.mem_get_info(device)[0] // VOXEL_BYTES, pick(GPU_VOXELS, CPU_VOXELS))


def training_gb(device, resolution, clouds):
    model = create_model(NAME, width=pick(1, 0.125), grid=resolution)
    small, args = (real_batch(model, NAME, *shape) for shape in (WARM_UP, (clouds, shape_of(NAME)[1])))
    return memory_mb(device, "pv3d", model, small, args, "training") / 1e3


def memory(measure_gb, budget):
    """Rows by resolution, from measure_gb(resolution, clouds) on batches of at most `budget` voxels."""
    rows = {}
    for resolution in RESOLUTIONS:
        if (clouds := min(budget // resolution**3, CLOUDS)) or not rows:
            clouds, last = max(clouds, 1), resolution
            size = measure_gb(resolution, clouds) * CLOUDS / clouds
            how = "measured" if clouds == CLOUDS else f"scaled from a batch of {clouds}"
        else:
            size, how = rows[last]["memory_gb"] * (resolution / last) ** 3, f"extrapolated from {last}³"
        rows[resolution] = {"memory_gb": size, "how": how}
    return rows


def measure(study):
    shapes = [torch.tensor(shape["pos"]) for shape in study.shapes]
    rows = memory(lambda *sizes: training_gb(study.device, *sizes), affordable(study.device))
    for side, row in rows.items():
        rows[side] = {"distinguishable": 100 * fmean(distinguishable(pos, side) for pos in shapes)} | row
    settings = (
        f"Distinguishable points are those of {study.source}, with {fmean(map(len, shapes)):,.0f} points on average."
    )
    return beside("voxels", rows), f"{settings} Memory is that of a forward and backward pass on {CLOUDS} cars."


def draw(table):
    figure, (left, right) = panels(1, 2, 4.4, sharex=True)
    left.plot(table.distinguishable, "o-", color=OURS, label="pv3d")
    right.plot(table.memory_gb, ":", color=OURS)
    kinds = table.how.str.partition(" ")[0]
    for kind, fill in {"measured": "full", "scaled": "left", "extrapolated": "none"}.items():
        right.plot(table.memory_gb[kinds == kind], "o", color=OURS, fillstyle=fill, markersize=8, label=f"pv3d, {kind}")
    for axes, column in (left, "paper_distinguishable"), (right, "paper_memory_gb"):
        axes.plot(table[column].dropna(), "D", color=PAPER, label="Paper")
        axes.legend(frameon=False)
        logarithmic(axes, "x")
        axes.set(xlabel="Resolution", xticks=table.index)
        axes.tick_params(which="minor", length=0)
    left.set(ylabel="Points alone in their voxel, %", ylim=(-3, 103))
    right.set(ylabel=f"3D-UNet training on {CLOUDS} shapes, GB")
    logarithmic(right, "y", [1])
    figure.suptitle("What a voxel grid keeps, and what it costs (Figure 2a)")
    return figure
