"""pv3d profile."""

import heapq
import json
import os
import re
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import pv_data
from pv_data import Block, LasReader, PointDataError, Preparation, Scan
from pv_data.scan import count_points
from pv_models.checkpoint import load_model
from pv_models.cli.screen import Report, Screen
from pv_models.devices import CPU, Placement
from pv_models.inference import optimize
from pv_models.labelling import collate
from pv_models.networks.base import Network
from pv_models.profiling import KINDS, calibrating, count_parameters, profile
from pv_models.registry import create_model
from pv_ops import Precision

CANDIDATES = 256  # the fullest of this many first blocks are used
BLOCK_M, POINTS = 20.0, 4096  # for a model that does not say how its input is prepared


@dataclass(frozen=True)
class Options:
    width: float | None
    resolution: float | None
    precision: Precision
    clouds: int
    points: int | None
    repeats: int
    units: str | None


def run(
    name: str, data: list[Path], csv: Path | None, options: Options, placement: Placement, screen: Screen
) -> Report:
    with ExitStack() as stack:
        file = stack.enter_context(pv_data.new_file(csv)) if csv else None  # first, so that a bad path fails at once
        model, is_random = _model(name, options)
        if data and model.config.labels == "boxes":
            raise ValueError(f"{name} finds boxes in KITTI's frustums, not in LAS files; profile it without DATA")
        args = [tensor.to(placement.device) for tensor in _input(model, data, options)]
        placement.move(model)
        if is_random:
            with calibrating(model):
                model(*args)
        table = profile(optimize(model, options.precision), *args, repeats=options.repeats)
        # Those of the model as it is stored: optimizing folds some away.
        table["parameters"] = table.index.map(count_parameters(model, table.index))
        if file:
            table.to_csv(file)

    report = {
        "model": name,
        "data": list(map(str, data)),
        "clouds": int(args[2][-1]) + 1,
        "points": len(args[0]),
        **placement.describe(),
        "threads": torch.get_num_threads(),
        "precision": options.precision,
        **table.attrs,
        **table.filter(like="_ms").sum().to_dict(),
        **{count: int(table[count].sum()) for count in ("parameters", "multiply_adds")},
        "peak_mb": float(table.peak_mb.max()) if table.peak_mb.notna().any() else None,
        "layers": json.loads(table.reset_index().to_json(orient="records")),
    }
    _show(table, report, placement, screen)
    return report


def _model(name: str, options: Options) -> tuple[Network, bool]:
    """The model, and whether its weights are random."""
    sizes = {key: size for key in ("width", "resolution") if (size := getattr(options, key)) is not None}
    if os.path.lexists(name) or not re.fullmatch(r"[\w-]+\.(?!safetensors$)\w+", name):
        if sizes:
            raise ValueError(f"--{next(iter(sizes))} is for a network's name, such as pvcnn.s3dis; a file has its own")
        return load_model(name), False
    torch.manual_seed(0)
    return create_model(name, **sizes), True


def _input(model: Network, data: list[Path], options: Options) -> tuple[Tensor, ...]:
    preparation = model.task.preparation if model.task else Preparation(BLOCK_M, ())
    with tempfile.TemporaryDirectory() as folder:
        if data:
            files, units, prepared = pv_data.find_scans(data), options.units, preparation
        else:
            files, units = [Path(folder, "tile.las")], None
            prepared = Preparation(preparation.block, tuple(name for name in preparation.fields if name != "colour"))
            side = preparation.block * (1 + min(options.clouds, CANDIDATES) ** 0.5) * 2 / 3
            pv_data.generate_tile(files[0], seed=0, size=side, density=2 * POINTS / preparation.block**2)
        count_points(files, prepared, units)
        with closing(_blocks(files, prepared, units)) as found:
            blocks = heapq.nlargest(options.clouds, islice(found, max(CANDIDATES, options.clouds)), key=_size)
    if not blocks:
        raise PointDataError(Path(" ".join(map(str, data))), "has only noise and withheld points")

    random = np.random.default_rng(0)
    if points := options.points or (None if model.task else POINTS):
        picks = [random.choice(_size(block), points, replace=_size(block) < points) for block in blocks]
        blocks = [Block(*(field[pick] for field in block)) for block, pick in zip(blocks, picks, strict=True)]
    pos, feat, batch = collate(blocks)
    if not model.task or prepared != preparation:  # nothing says, or the tile lacks, what the features are
        feat = torch.from_numpy(random.random((len(pos), model.config.in_channels), np.float32))
    return pos, feat, batch, *([batch.new_zeros(len(blocks))] if model.config.categories else [])


def _blocks(files: list[Path], preparation: Preparation, units: str | None) -> Generator[Block, None, None]:
    for path in files:
        with LasReader(path, units) as file, closing(Scan(file, preparation)) as scan:
            for region in scan.regions():
                yield from region.blocks(preparation)


def _size(block: Block) -> int:
    return len(block.pos)


def _show(table: pd.DataFrame, report: Report, placement: Placement, screen: Screen) -> None:
    times = {f"{kind}_ms": kind.replace("computation", "compute") for kind in (*KINDS, "total")}
    names = times | {"peak_mb": "MB", "parameters": "params", "multiply_adds": "MMAC"}
    shown = pd.concat([table[list(names)], pd.DataFrame([report], ["total"], list(names))]).rename(columns=names)
    shown["MMAC"] /= 1e6
    screen.say(shown.to_string(float_format="{:.1f}".format, na_rep="-"))
    shares = ", ".join(f"{kind} {report[f'{kind}_ms'] / report['total_ms']:.0%}" for kind in KINDS)
    source = "cut from the data" if report["data"] else "generated"
    idle = "the idle process" if placement.device == CPU else "the weights and input"
    screen.say(f"\nTimes are in ms. MB is the peak above {idle}, and MMAC millions of multiply-adds.")
    screen.say(f"Device:      {placement}")
    screen.say(
        f"Input:       {report['points']:,} points in {report['clouds']} block{'s' * (report['clouds'] > 1)}, {source}"
    )
    screen.say(f"Latency:     {report['latency_ms']:.1f} ms unwatched; threads: {report['threads']}")
    screen.say(f"Breakdown:   {shares}")
    if report["peak_mb"] is not None:
        screen.say(f"Peak memory: {report['peak_mb']:.0f} MB")
