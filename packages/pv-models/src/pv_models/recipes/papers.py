"""What the papers hold that their recipes' files cannot."""

from typing import Any

# The rows of their tables, besides each network as its recipe has it.
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "pvcnn.shapenet": [
        *({"width": width} for width in (0.25, 0.5)),
        *({"resolution": resolution} for resolution in (0.5, 0.75)),
        *({"depth": depth} for depth in (1, 3)),
        {"devoxelize": "nearest"},
    ],
    "pvcnn.s3dis": [{"width": 0.125}, {"width": 0.25}],
    "pvcnn2.s3dis": [{"width": 0.5}],
    "pointnet.shapenet": [{"transforms": True}],
    **{f"pids.{data}": [{"width": 2}] for data in ("modelnet40", "semantickitti")},
    **{f"{family}.semantickitti": [{"width": 0.5}, {"width": 0.64}] for family in ("minkunet", "spvcnn")},
}

_DRAWN = "A shape's points are drawn anew each time; the authors take the first of the HDF5 release."
_SHAPES = [
    "Every shape is drawn equally often, and a batch has a fixed number; the authors cap each class and the points.",
    "Shapes are gridded after augmentation, not before, and votes are averaged evenly, not by a running mean.",
]
_SPHERES = [
    "Spheres are gridded after augmentation, which scales their feature z; a batch has a fixed number of them.",
    "Spheres cover every point, and all points are scored; the authors' test visits random spheres.",
]
_PIDS = [
    *_SPHERES,
    "PIDS's score leaves out the points that it misses or is unsure of, so expect a lower one here.",
    "Batch norm's epsilon is 1e-5, not 1e-3.",
]
_VOXELS = [
    "A batch is on one device; the authors spread it over eight.",
    "Labels follow the official map; the authors leave out the ids 13, 16, 60, 256 and 257.",
]

# How training and scoring here differ from the authors' code, whatever the recipe says.
DIFFERENCES = {
    "pointnet.modelnet40": [
        _DRAWN,
        "Batch norm's momentum is constant; the authors lower it from 0.5 to 0.01.",
    ],
    "dgcnn.modelnet40": [_DRAWN],
    "sonet.modelnet40": ["The map is fitted to each augmented shape; the authors fit it once, and jitter its nodes."],
    **dict.fromkeys(["kpconv.modelnet40", *(f"pids.modelnet40{tag}" for tag in ("", "_first", "_second"))], _SHAPES),
    **dict.fromkeys(
        ["kpconv.semantickitti_pids", *(f"pids.semantickitti{t}" for t in ("", "_first", "_second"))], _PIDS
    ),
    "kpconv.semantickitti": _SPHERES,
    "minkunet.semantickitti": _VOXELS,
    "spvcnn.semantickitti": _VOXELS,
    "salsanext.semantickitti": [
        "The loss is over points, not pixels, with the class frequencies of the scans that are trained on.",
        "Half of the scans are mirrored; the authors mirror a quarter, shift some, and drop some of their points.",
        "The learning rate falls after each epoch; the authors spread that over its steps.",
    ],
}
