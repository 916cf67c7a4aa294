"""Other ways to run the plain PVCNN, each with its weights."""

import torch
from torch import nn

from .harness import THREADS
from .inputs import CAR
from .plain import PlainPVConv


def compiled(plain):
    """torch.compile with the weights frozen, which folds batch norm and prepacks them. It compiles for each shape."""
    import torch._inductor.config as inductor

    torch.compiler.reset()  # past a few shapes it would silently stop compiling
    inductor.freezing = True  # not through `options`, which the tracer does not see, so that the weights stay inputs
    return torch.compile(plain, fullgraph=True, dynamic=False)


def onnx_runtime(plain, args):
    """A session with every graph optimization, for any number of clouds and points."""
    import onnxruntime

    free = torch.export.Dim.DYNAMIC
    shapes = [{0: free, 2: free}, {0: free}][: len(args)]
    program = torch.onnx.export(plain, args, dynamo=True, dynamic_shapes=shapes, opset_version=20, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it takes a core from the next in turn
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]

    def run(*args):
        return torch.from_numpy(session.run(None, {n: arg.numpy() for n, arg in zip(names, args, strict=True)})[0])

    return run


def torch_pointcloud(plain):
    """Its PVCNN, called as peer(joined pos and feat, pos, batch).

    It takes no category, so the part of the head that reads one becomes a bias, for cars.
    """
    from torch_pointcloud.models import pvcnn

    def layers(network, *kinds):
        return [layer for layer in network.modules() if isinstance(layer, kinds)]

    def widths(network):
        return [norm.num_features for norm in layers(network, nn.BatchNorm1d)]

    first, body = plain.point_features[0], plain.point_features
    linears = [layer.state_dict() for layer in layers(plain, nn.Conv1d, nn.Conv3d, nn.Linear)]
    peer = pvcnn.pvcnn_mit_han_lab_s3dis_area5(
        in_channels=first.voxel_layers[0].in_channels,
        num_classes=plain.classifier[-1].out_channels,
        channels=widths(body),
        global_channels=widths(plain.cloud_features),
        head_channels=widths(plain.classifier),
        depths=[1] * len(body),
        kernel_sizes=[3] * len(body),
        resolutions=[layer.resolution if isinstance(layer, PlainPVConv) else 0 for layer in body],
        use_se=bool(layers(first, nn.Sigmoid)),
        normalize=first.normalize,
    )
    theirs = [layer for layer in peer.modules() if type(layer).__name__ in ("Conv3d", "Linear")]
    for layer, state in zip(theirs, linears, strict=True):
        weight, bias = state["weight"], state.get("bias")
        if categories := weight.shape[1] - layer.weight.shape[1]:
            weight, bias = weight[:, categories:], bias + weight[:, CAR, 0]
        layer.weight = nn.Parameter(weight.reshape(layer.weight.shape).contiguous())
        layer.bias = None if bias is None else nn.Parameter(bias)
    norms = nn.BatchNorm1d, nn.BatchNorm3d
    for layer, norm in zip(layers(peer, *norms), layers(plain, *norms), strict=True):
        layer.load_state_dict(norm.state_dict())
    return peer.eval()
