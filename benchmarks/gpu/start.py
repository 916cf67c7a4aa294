"""How long the first prediction takes: after installing, when kernels compile, and in any later process."""

import sys
import tempfile
from pathlib import Path
from subprocess import CalledProcessError

import torch

from ..contenders import PUBLISHED, describe, standard_shape
from ..harness import Figure, fresh, pick
from ..plain import flat
from . import device
from .first_call import first_call
from .models import WIDTHS, on_device
from .race import Race, agrees

CASE = PUBLISHED[0], WIDTHS[-1], pick(standard_shape(PUBLISHED[0]), (1, 24))


class ColdStart(Race):
    """`optimize` and the first call in a new process, once the weights and inputs are on the GPU."""

    cases = {
        f"{side}, {describe(*CASE)}": (side == "kernels",) for side in pick(["references", "kernels"], ["kernels"])
    }
    figures = {"install": Figure("Empty disk caches", "s"), "process": Figure("Warm disk caches", "s")}
    patience = 150

    @classmethod
    def measure(cls, kernels, **_):
        model, args, plain, stacked = on_device(*CASE)
        with torch.inference_mode():
            check = agrees(flat(plain(*stacked)).cpu(), "float32")
        figures, call = {}, (kernels, model.cpu(), [arg.cpu() for arg in args])
        with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
            caches = {name: f"{folder}/{name}" for name in ("XDG_CACHE_HOME", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")}
            # The references compile nothing, and the emulator keeps nothing.
            for name in ["install"] * (kernels and not device.REHEARSAL) + ["process"]:
                try:
                    figures[name], logits = fresh(first_call, *call, **caches)
                except CalledProcessError:
                    sys.exit(1)  # so that the output, which has the cause, is kept
                check(logits)
        return figures, {}
