"""PVCNN against plain, with the same weights, inputs and precision."""

from copy import deepcopy
from functools import cache, partial

import torch

import pv_ops
from pv_models import optimize
from pv_models.profiling.memory import idle_bytes, peak_bytes

from ..contenders import PUBLISHED, arguments, describe, first_step, networks, plain_arguments, training_step
from ..harness import Figure, Target, check_close, pick
from ..inputs import CLOUDS, published_batch
from ..plain import flat
from . import device
from .device import DEVICE
from .race import KERNELS, REFERENCES, TOLERANCE, Race, Side, agrees, cudnn_benchmark, inside, side

WIDTHS, RESOLUTION = pick(([1.0, 0.25], 1.0), ([0.125], 0.125))
SLACK = pick(1, 3)  # statistics over so few points magnify rounding
TRAINING_CLOUDS = 32  # as published; latency was measured on CLOUDS


def cases(batches, precisions):
    """A rehearsal takes one of them: a cloud of S3DIS in float32, or else two of ShapeNet."""
    found = [
        (name, width, (clouds, published_batch(name)[1]), precision)
        for precision in precisions
        for clouds in batches
        for name in PUBLISHED
        for width in WIDTHS
    ]
    if device.REHEARSAL:
        reduced = precisions[0] != "float32"
        found = [(PUBLISHED[reduced], WIDTHS[0], (1 + reduced, 24), precisions[0])]
    return {f"{describe(*case[:3])}, {case[3]}": case for case in found}


def off_borders(model, pos, batch):
    """Move the few points that rounding could put in either of two voxels, which would change the logits visibly."""
    pos = pos.clone()
    while True:
        with REFERENCES():
            unit = pv_ops.to_unit_cube(pos.double(), batch, normalize=model.config.normalize)
        near = sum((unit * resolution % 1 - 0.5).abs() < 1e-4 for _, resolution in model.config.convs) > 0
        if not near.any():
            return pos
        pos[near] += 1e-4 * torch.randn(int(near.sum()))


def on_device(name, width, shape):
    """Our network, its arguments, plain, and its arguments."""
    model, plain = networks(name, width, RESOLUTION)
    pos, feat, batch, *category = arguments(model, name, shape)
    args = [arg.to(DEVICE) for arg in (off_borders(model, pos, batch), feat, batch, *category)]
    return model.to(DEVICE), args, plain.to(DEVICE), plain_arguments(*args)


def graphed(plain, *args):
    """A call to plain under torch.compile, which must replay a CUDA graph."""
    from torch._inductor import config

    torch.compiler.reset()  # past a few shapes it would silently stop compiling
    config.autotune_local_cache = False  # what it timed ahead, on a busy GPU, must not choose its kernels
    config.triton.cudagraph_or_error = True
    how = pick({"mode": "reduce-overhead"}, {"backend": "eager"})
    return partial(torch.compile(plain, fullgraph=True, dynamic=False, **how), *args)


def predict(fast, args):
    logits = fast(*args)
    assert fast.graphs is None or fast.graphs.held, "no graph was captured"
    return logits


class Inference(Race):
    """One synchronised call, geometry included, with TF32 off. The targets are for the kernels in graphs."""

    cases = cases([CLOUDS, 1], ["float32"])
    figures = {
        "kernels": Figure("Kernels in graphs, ms"),
        "kernels_eager": Figure("Kernels, ms"),
        "references": Figure("References in graphs, ms"),
        "references_eager": Figure("References, ms"),
        "plain": Figure("Plain, ms"),
        "compile": Figure("torch.compile, ms"),
        "of_plain": Figure("Against plain", "speed-up"),
        "of_compile": Figure("Against torch.compile", "speed-up"),
        "references_of_plain": Figure("References in graphs against plain", "speed-up"),
    }
    ratios = {
        "of_plain": ("kernels", "plain"),
        "of_compile": ("kernels", "compile"),
        "references_of_plain": ("references", "plain"),
    }
    compiled = "compile", "kernels", "kernels_eager"

    @staticmethod
    def sides(name, width, shape, precision):
        model, args, plain, stacked = on_device(name, width, shape)
        with torch.inference_mode(), cudnn_benchmark():  # cuDNN keeps its first choice, however that was made
            want = flat(plain(*stacked))
        device.allow_tf32(precision == "TF32")
        if reduced := precision == "bfloat16":
            plain.bfloat16()  # faster than autocast

        runs = {"compile": graphed(plain, *stacked), "plain": partial(plain, *stacked)}
        check = agrees(want, precision, flat, slack=3 if reduced else 1)  # grid_sample rounds its positions too
        sides = {name: side(inside(run, cudnn_benchmark, torch.inference_mode), check) for name, run in runs.items()}
        for graphs, suffix in (False, "_eager"), (True, ""):
            for backends, context in ("references", REFERENCES), ("kernels", KERNELS):
                run = partial(predict, optimize(model, "bfloat16" if reduced else "float32", graphs=graphs), args)
                sides[backends + suffix] = side(inside(run, context, torch.inference_mode), agrees(want, precision))
        return sides

    @staticmethod
    def targets(name, width, shape, precision):
        return {
            "of_plain": Target(f"Inference against plain, {precision}", 1 / 4),
            "of_compile": Target(f"Inference against torch.compile, {precision}", 1 / 2),
        }


class ReducedInference(Inference):
    """The same in bfloat16, and in float32 with TF32 on for both sides."""

    cases = cases([CLOUDS], ["bfloat16", "TF32"])


class Training(Race):
    """Forward and backward, with TF32 off. Memory is the peak that torch allocates, above weights and inputs."""

    cases = cases([TRAINING_CLOUDS, 1], ["float32"])
    figures = {
        "kernels": Figure("Kernels, ms"),
        "references": Figure("References, ms"),
        "plain": Figure("Plain, ms"),
        "of_plain": Figure("Against plain", "speed-up"),
        "kernels_memory": Figure("Kernels, MB", "MB"),
        "references_memory": Figure("References, MB", "MB"),
        "plain_memory": Figure("Plain, MB", "MB"),
        "of_plain_memory": Figure("Share of plain", "share"),
    }
    ratios = {"of_plain": ("kernels", "plain"), "of_plain_memory": ("kernels_memory", "plain_memory")}
    compiled = ("kernels",)

    @staticmethod
    def sides(name, width, shape, precision):
        model, args, plain, stacked = on_device(name, width, shape)
        for network, per_cloud in (model, model.cloud), (plain, plain.cloud_features):
            network.train()
            per_cloud.train(shape[0] > 1)  # plain's batch norm refuses a single row
        cast = partial(torch.autocast, DEVICE, torch.bfloat16, enabled=precision == "bfloat16")
        tolerance, share = TOLERANCE[precision]

        @cache
        def want():  # only when checking: several of these at once would fill the GPU
            device.allow_tf32(False)
            try:
                return first_step(deepcopy(plain), *stacked)
            finally:
                device.allow_tf32(precision == "TF32")

        def train(network, args, context):
            network = deepcopy(network)
            network.forward = cast()(network.forward)  # the backward pass stays outside

            def check():
                (logits, norm), (wanted, wanted_norm) = inside(partial(first_step, network, *args), context)(), want()
                check_close("the answer", logits.float(), wanted, tolerance, share)
                check_close("the norm of the gradient", norm, wanted_norm, max(tolerance, 1e-3) * SLACK)

            def run():
                training_step(network, *args)
                network.zero_grad()  # so that the gradients count towards the peak

            return Side(inside(run, context), check)

        device.allow_tf32(precision == "TF32")
        return {
            "plain": train(plain, stacked, cudnn_benchmark),
            "references": train(model, args, REFERENCES),
            "kernels": train(model, args, KERNELS),
        }

    @classmethod
    def extras(cls, name, side):
        idle = idle_bytes(where := torch.device(DEVICE))
        side.run()
        return {f"{name}_memory": peak_bytes(where) - idle}

    @staticmethod
    def targets(name, width, shape, precision):
        return {
            "of_plain": Target(f"Training step against plain, {precision}", 1 / 2),
            "of_plain_memory": Target(f"Peak memory in training, share of plain, {precision}", 1 / 2),
        }


class ReducedTraining(Training):
    """The same under autocast to bfloat16, and in float32 with TF32 on for both sides."""

    cases = cases([TRAINING_CLOUDS], ["bfloat16", "TF32"])
