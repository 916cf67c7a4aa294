"""A paper's figures, from the published.toml of its command. By default they are PVCNN's."""

import tomllib
from pathlib import Path
from typing import NamedTuple

import pandas as pd


def figures_beside(module):
    return tomllib.loads(Path(module).with_name("published.toml").read_text("utf-8"))


FIGURES = figures_beside(__file__)


class Variant(NamedTuple):
    name: str
    settings: tuple = ()  # keywords of `create_model`, as pairs


def variants(name, figures=FIGURES):
    """The network of each row that has one."""
    built = [row for row in figures[name] if "network" in row]
    return {row["row"]: Variant(row["network"], tuple(row.get("settings", {}).items())) for row in built}


def beside(name, measured, figures=FIGURES):
    """A table from our figures by row, followed by the paper's, whose columns start with paper_."""
    paper = pd.DataFrame(figures[name]).set_index("row").drop(columns=["network", "settings"], errors="ignore")
    return pd.DataFrame(measured.values(), list(measured)).join(paper.add_prefix("paper_"))
