"""A training step, forward and backward, against plain."""

from functools import partial

from ..contenders import PUBLISHED, WIDTHS, describe, first_step, sides, training_step
from ..harness import Figure, Group, Target, alternate, check_close, pick

TOLERANCE = pick(1e-4, 1e-3)  # statistics over just two clouds magnify rounding


def check_first_step(contenders, for_logits=TOLERANCE, for_gradient=10 * TOLERANCE):
    """Logits agree, and so does the size of the gradient."""
    logits, norms = {}, {}
    for side, (network, args) in contenders.items():
        logits[side], norms[side] = first_step(network.train(), *args)
    check_close("pv3d", logits["pv3d"], logits["plain"], for_logits)
    check_close("the norm of pv3d's gradient", norms["pv3d"], norms["plain"], for_gradient)


class Training(Group):
    cases = {describe(name, width): (name, width) for name in PUBLISHED for width in WIDTHS}
    figures = {
        "pv3d": Figure("pv3d, ms"),
        "plain": Figure("Plain, ms"),
        "of_plain": Figure("Against plain", "speed-up"),
    }

    @staticmethod
    def measure(name, width):
        contenders = sides(name, width)
        check_first_step(contenders)
        runs = {side: partial(training_step, network.train(), *args) for side, (network, args) in contenders.items()}
        times = alternate(runs, warm=True)
        return times | {"of_plain": times["pv3d"] / times["plain"]}

    @staticmethod
    def targets(name, width):
        return {"of_plain": Target("Training step against plain", 1 / 3)}
