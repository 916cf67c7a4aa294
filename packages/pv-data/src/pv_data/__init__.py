"""Lidar files, and the way from them to blocks of points that a network can read."""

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
