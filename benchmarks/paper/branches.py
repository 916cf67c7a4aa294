import math

import pandas as pd
import torch

from pv_data.datasets.shapenet import PARTS
from pv_models import load_model
from pv_models.layers import Geometry
from pv_models.networks.pvcnn import PVCNN

from .charts import bars, panels
from .published import Variant

CAR_PARTS = {8: "Roof", 9: "Hood", 10: "Wheel", 11: "Body"}
PICTURE = "branches-shape.png"


def load(path):
    model = load_model(path)
    if not isinstance(model, PVCNN) or model.config.num_classes != PARTS:
        raise ValueError(f"{path} is not a PVCNN for ShapeNet Part")
    return model


@torch.inference_mode()
def branches(model, pos, normals, batch):
    """The outputs (N, C) of the last PVConv's voxel branch and point branch."""
    geometry, feat = Geometry(pos, batch), torch.cat([pos, normals[:, : model.config.in_channels]], 1)
    *others, last = model.convs
    for conv in others:
        feat = conv(pos, feat, geometry=geometry)
    return last.voxel_branch(feat, geometry), last.point(feat)


def responses(model, shape, device):
    """A row for each point. The shape is dealt into clouds of the size that the model was trained on."""
    count, origin = len(shape["pos"]), model.origin
    clouds = math.ceil(count / origin.recipe.points) if origin else 1
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    pos, normals, labels = (torch.tensor(shape[key])[order] for key in ("pos", "normals", "labels"))
    args = pos, normals, torch.arange(count) * clouds // count
    voxel, point = (out.norm(dim=1).cpu() for out in branches(model.to(device), *(arg.to(device) for arg in args)))
    return pd.DataFrame(pos.numpy(), columns=[*"xyz"]).assign(part=labels.numpy(), voxel=voxel, point=point)


def measure(study):
    shape = next((shape for shape in study.shapes if study.shape in (None, str(shape["name"]))), None)
    if shape is None:
        raise ValueError(f"no test shape is named {study.shape}; the first is {study.shapes[0]['name']}")
    model = load(study.model or study.trained(Variant("pvcnn.shapenet")))
    if model.config.in_channels > shape["normals"].shape[1]:
        raise ValueError(f"{study.model} needs normals; give --data a download that has them")
    points = responses(model, shape, study.device)
    study.private.mkdir(parents=True, exist_ok=True)
    picture(points).savefig(study.private / PICTURE, dpi=120)
    print(f"Wrote {study.private / PICTURE}.")

    table = points.groupby("part").agg(points=("x", "size"), voxel=("voxel", "mean"), point=("point", "mean"))
    table[["voxel", "point"]] /= points[["voxel", "point"]].mean()
    return table.rename(index=lambda part: CAR_PARTS.get(part, f"Part {part}")), (
        f"The mean norm in each part over that in the whole shape, on the test shape {shape['name']}. "
        f"The model is from {study.model.name if study.model else study.schedule}. "
        "The paper gives no numbers."
    )


def picture(points):
    figure, grid = panels(1, 3, 3.4, subplot_kw={"projection": "3d"})
    titles = {"part": "True parts", "voxel": "Voxel branch", "point": "Point branch"}
    for axes, (column, title) in zip(grid, titles.items(), strict=True):
        colours = {"cmap": "Dark2"} if column == "part" else {"cmap": "viridis", "vmin": 0, "vmax": 100}
        values = points.part if column == "part" else 100 * points[column].rank(pct=True)
        dots = axes.scatter(points.x, -points.z, points.y, c=values, s=7, linewidths=0, depthshade=False, **colours)
        axes.view_init(18, -55)
        axes.set(title=title, aspect="equal")
        axes.set_box_aspect(axes.get_box_aspect(), zoom=1.1)
        axes.set_axis_off()
    figure.colorbar(dots, ax=grid, shrink=0.7, label="Norm of the response, percentile")
    figure.suptitle("The two branches of the last PVConv, measured with pv3d (Figure 6)")
    return figure


def draw(table):
    return bars("Each branch's response by part (Figure 6)", table, ["voxel", "point"])
