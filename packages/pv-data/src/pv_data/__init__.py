"""Lidar files, and the way from them to blocks of points that a network can read."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pv_data.blocks import Block, Preparation, cut_block
    from pv_data.classes import LabelClass, class_table, code_name, parse_classes, parse_codes
    from pv_data.errors import PointDataError
    from pv_data.files import find_scans, new_file
    from pv_data.io import LasReader, check_writable, write_classes
    from pv_data.sampling import TrainingSet
    from pv_data.scan import Scan
    from pv_data.survey import Survey, survey_files
    from pv_data.synthetic import generate_tile

__all__ = [
    "Block",
    "LabelClass",
    "LasReader",
    "PointDataError",
    "Preparation",
    "Scan",
    "Survey",
    "TrainingSet",
    "check_writable",
    "class_table",
    "code_name",
    "cut_block",
    "find_scans",
    "generate_tile",
    "new_file",
    "parse_classes",
    "parse_codes",
    "survey_files",
    "write_classes",
]


def __getattr__(name: str) -> Any:
    # On first use, so that what reads no file needs no laspy. Those modules come first.
    modules = "errors", "classes", "files", "synthetic", "blocks", "io", "scan", "survey", "sampling"
    for module in modules if name in __all__ else ():
        if found := getattr(import_module(f"{__name__}.{module}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
