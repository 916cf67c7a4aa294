"""The networks as published, written straightforwardly in PyTorch: the baselines for tests and benchmarks.

Dense channels-first tensors, stock layers, a tiled global feature. They compute nothing with the packages' code.
Those that PVCNN's authors released name their parameters as their checkpoints do.
"""

from functools import partial

from .classifiers import PlainDGCNNClassifier, PlainPointNetClassifier
from .dgcnn import PlainDGCNN
from .frustum import PlainFrustum
from .layers import PlainPVConv, channels_first, flat, unsettle
from .pointcnn import PlainPointCNN
from .pointnet import PlainPointNet, PlainPointNet2
from .pvcnn import PlainPVCNN, PlainPVCNN2
from .rsnet import PlainRSNet
from .salsanext import PlainSalsaNext
from .sonet import PlainSONet
from .spidercnn import PlainSpiderCNN
from .unet3d import PlainUNet3D

__all__ = ["PLAIN", "PlainPVConv", "channels_first", "flat", "unsettle"]


def _either(segmenter, classifier):
    return lambda preset, *args, **options: (classifier if preset == "modelnet40" else segmenter)(
        preset, *args, **options
    )


# By family. Each is built from the preset's name, the width and the resolution.
PLAIN = {
    "pvcnn": PlainPVCNN,
    "pvcnn2": PlainPVCNN2,
    "pointnet": _either(PlainPointNet, PlainPointNetClassifier),
    "pointnet2": PlainPointNet2,
    **{f"frustum-{family}": partial(PlainFrustum, family) for family in ("pointnet", "pointnet2", "pvcnn")},
    "dgcnn": _either(PlainDGCNN, PlainDGCNNClassifier),
    "pointcnn": PlainPointCNN,
    "spidercnn": PlainSpiderCNN,
    "rsnet": PlainRSNet,
    "unet3d": PlainUNet3D,
    "salsanext": PlainSalsaNext,
    "sonet": PlainSONet,
}
