"""Reading and writing lidar files."""

from pv_data.io.las import LasReader
from pv_data.io.las_writer import check_writable, write_classes

__all__ = ["LasReader", "check_writable", "write_classes"]
