"""The paper's figures, from published.toml."""

import tomllib
from pathlib import Path
from typing import NamedTuple

import pandas as pd

FIGURES = tomllib.loads(Path(__file__).with_name("published.toml").read_text("utf-8"))


class Variant(NamedTuple):
    name: str
    settings: tuple = ()  # keywords of `create_model`, as pairs


def variants(name):
    """The network of each row."""
    return {row["row"]: Variant(row["network"], tuple(row.get("settings", {}).items())) for row in FIGURES[name]}


def beside(name, measured):
    """A table from our figures by row, followed by the paper's, whose columns start with paper_."""
    paper = pd.DataFrame(FIGURES[name]).set_index("row").drop(columns=["network", "settings"], errors="ignore")
    return pd.DataFrame.from_dict(measured, orient="index").join(paper.add_prefix("paper_"))
