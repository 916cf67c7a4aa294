"""pv3d info."""

from pathlib import Path

import numpy as np

from pv_data import LasReader, PointDataError, code_name
from pv_models.cli.screen import Report, Screen, abridged
from pv_models.recipes import OWN


def run(path: Path, screen: Screen) -> Report:
    if path.is_dir() and not (path / "model.safetensors").exists():
        raise PointDataError(path, "is a folder without a model; name one file in it")
    report = _model(path) if path.is_dir() or path.suffix == ".safetensors" else _cloud(path, screen)
    for key, value in report.items():
        if key == "departures":
            screen.departures(value, own=report["dataset"] in OWN)
        elif key != "classes":
            if isinstance(value, dict):
                value = [f"{name}={setting}" for name, setting in value.items()]
            elif key == "trained_on":
                value = abridged(value)
            text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else value
            screen.say(f"{key.replace('_', ' '):<14}{'none' if text in (None, '') else text}")
    if classes := report.get("classes"):
        rows = [[",".join(map(str, v)) if isinstance(v, list) else v for v in row.values()] for row in classes]
        screen.table(list(classes[0]), rows)
    return report


def _cloud(path: Path, screen: Screen) -> Report:
    codes, corners = np.zeros(256, np.int64), []
    with LasReader(path) as file, screen.bar("Reading", file.points) as advance:
        for chunk in file.chunks():
            codes += np.bincount(chunk.classification, minlength=256)
            xyz = np.stack([chunk.x, chunk.y, chunk.z])  # headers often have stale bounds
            corners += [xyz.min(1), xyz.max(1)]
            advance(len(chunk))
    kind = "COPC" if file.is_copc else "LAZ" if file.header.are_points_compressed else "LAS"
    return {
        "file": str(path),
        "format": f"{kind} {file.header.version}",
        "point_format": file.header.point_format.id,
        "points": file.points,
        "crs": file.crs,
        "min": np.min(corners, 0).round(9).tolist() if corners else None,
        "max": np.max(corners, 0).round(9).tolist() if corners else None,
        "fields": file.fields,
        "classes": [
            {"name": code_name(code), "code": code, "points": int(codes[code])}
            for code in np.flatnonzero(codes).tolist()
        ],
    }


def _model(path: Path) -> Report:
    from pv_models.checkpoint import load_model  # here, so that describing a cloud does not wait for torch

    model = load_model(path)
    parameters = sum(p.numel() for p in model.parameters())
    source = model.task or model.origin
    return {"file": str(path), "parameters": parameters, **(source.describe() if source else {})}
