"""The pipeline of PIDS and SHSADE-PIDS: their spaces, cost, predictor and objective."""

from pv_nas.pids.cost import Cost
from pv_nas.pids.files import load_predictor, save_predictor
from pv_nas.pids.fitting import fit_predictor
from pv_nas.pids.predictor import Predictor
from pv_nas.pids.searching import objective, shortlist
from pv_nas.pids.spaces import CLASSIFICATION, SEGMENTATION, widen

__all__ = [
    "CLASSIFICATION",
    "SEGMENTATION",
    "Cost",
    "Predictor",
    "fit_predictor",
    "load_predictor",
    "objective",
    "save_predictor",
    "shortlist",
    "widen",
]
