"""Every group, in the order of running: those with targets first."""

from .branch import Branch
from .models import Inference, ReducedInference, ReducedTraining, Training
from .operators import Convolution, Linear, Operators, Points
from .start import ColdStart

GROUPS = {
    group.__name__: group
    for group in (
        Points,
        Convolution,
        Inference,
        Training,
        ReducedInference,
        ReducedTraining,
        Operators,
        Branch,
        Linear,
        ColdStart,
    )
}
