"""What the analyses of one run share: the device, the shapes, and each network's cost and training."""

import hashlib
import io
import json
import os
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

import torch

from pv_data.datasets.shapenet import ShapeNetPart
from pv_models import cli
from pv_models.datasets import recognise
from pv_models.datasets.shapenet import ShapeNet
from pv_models.devices import CPU

from ..harness import pick
from ..inputs import data_folder, sample_cars
from .cost import network_cost

SHORT = pick(
    "--width 0.25 --batch 8 --points 512 --steps 200 --votes 2 --set learning_rate=0.01",
    "--width 0.125 --batch 2 --points 2048 --steps 2 --votes 1",
)


@dataclass
class Study:
    scratch: Path  # temporary
    private: Path  # for what is kept but may not be shared: pictures of shapes, and long trainings
    device: torch.device = CPU
    data: Path | None = None
    published: bool = False
    model: Path | None = None
    shape: str | None = None
    costs: dict = field(default_factory=dict)

    def cost(self, variant):
        if variant not in self.costs:
            self.costs[variant] = network_cost(self.device, variant)
        return self.costs[variant]

    @cached_property
    def download(self):
        """The folder of ShapeNet Part: the user's, or else the sample's cars."""
        if self.data:
            kind, root = recognise([self.data]) or (None, None)
            if kind is not ShapeNet:
                raise ValueError(f"{self.data} is not a download of ShapeNet Part")
            return root.resolve()
        if not (samples := data_folder()):
            raise ValueError("generated inputs have no labelled shapes; give --data")
        return sample_cars(samples, self.scratch / "sample", pick(None, 2))

    @cached_property
    def shapes(self):
        with self._cache():
            return ShapeNetPart(self.download).shapes(["test"])

    @property
    def source(self):
        return f"{len(self.shapes):,} test {'shapes of ShapeNet Part' if self.data else 'cars of the sample'}"

    @property
    def schedule(self):
        return "the published recipe" if self.published else f"a short run (`{SHORT}`)"

    def trained(self, variant):
        """The folder that `pv3d train` has filled. A stopped run goes on, and a finished one is not repeated."""
        args = ["train", str(self.download), "--model", variant.name, *([] if self.published else SHORT.split())]
        for key, value in variant.settings:
            args += ["--set", f"{key}={value}"]
        name = hashlib.sha256(repr(args).encode()).hexdigest()[:12]
        out = (self.private if self.published else self.scratch) / "runs" / name
        if not (out / "report.json").exists():
            print("pv3d", *args, flush=True)
            device = "cpu" if self.device == CPU else f"cuda:{self.device.index}"
            with self._cache(), nullcontext() if self.published else redirect_stdout(io.StringIO()):
                cli.app([*args, "-o", str(out), "--device", device], standalone_mode=False)
        return out

    def miou(self, variant):
        return json.loads((self.trained(variant) / "report.json").read_text("utf-8"))["instance_miou"]

    def _cache(self):
        """What is prepared from the sample is as temporary as its folder."""
        return nullcontext() if self.data else patch.dict(os.environ, PV3D_CACHE=str(self.scratch / "cache"))
