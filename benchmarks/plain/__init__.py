"""The networks as published, written straightforwardly in PyTorch: the baselines for tests and benchmarks.

Dense channels-first tensors, stock layers, a tiled global feature. They compute nothing with the packages' code.
Those that PVCNN's authors released name their parameters as their checkpoints do.
"""

from .dgcnn import PlainDGCNN
from .layers import PlainPVConv, channels_first, unsettle
from .pointcnn import PlainPointCNN
from .pvcnn import PlainPVCNN
from .rsnet import PlainRSNet
from .spidercnn import PlainSpiderCNN
from .unet3d import PlainUNet3D

__all__ = ["PLAIN", "PlainPVCNN", "PlainPVConv", "channels_first", "unsettle"]

# By family. Each is built from the preset's name, the width and the resolution.
PLAIN = {
    "pvcnn": PlainPVCNN,
    "dgcnn": PlainDGCNN,
    "pointcnn": PlainPointCNN,
    "spidercnn": PlainSpiderCNN,
    "rsnet": PlainRSNet,
    "unet3d": PlainUNet3D,
}
