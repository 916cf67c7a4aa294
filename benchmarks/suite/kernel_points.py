"""PIDS and KP-FCNN on real SemanticKITTI scans against plain, with the pyramid built on every call."""

from functools import partial

import torch

from pv_models import create_model
from pv_models.profiling import calibrating

from ..contenders import inference, training_step
from ..harness import Figure, Group, Target, alternate, check_close, fresh, pick
from ..inputs import data_folder, real_batch, real_spheres
from ..plain.kernel_points import PlainPyramidal
from .memory import ALLOCATOR, first_call
from .training import check_first_step

PIDS, KPCONV = ("pids.semantickitti", pick(1.25, 0.25)), ("kpconv.semantickitti", pick(1.0, 0.125))
SCAN, SPHERES = "a whole scan", "ten spheres"
GOALS = {("inference", PIDS): 5, ("training", PIDS): 3, ("inference", KPCONV): 2}  # times as fast as plain


def contenders(name, width, cut):
    torch.manual_seed(0)
    model = create_model(name, width=width).eval()
    args = real_batch(model, name) if cut == SCAN else real_spheres(data_folder(), pick(10, 1))
    with calibrating(model):
        model(*args)
    return {"pv3d": model, "plain": PlainPyramidal(model)}, args


class KernelPoints(Group):
    cases = {
        f"{work}, {name}, width {width:g}, {cut}": (work, name, width, cut)
        for work, (name, width) in GOALS
        for cut in pick([SCAN, SPHERES], [SPHERES])
    }
    figures = {
        "pv3d": Figure("pv3d, ms"),
        "plain": Figure("Plain, ms"),
        "of_plain": Figure("Against plain", "speed-up"),
        "pv3d_memory": Figure("pv3d, MB", "MB"),
        "plain_memory": Figure("Plain, MB", "MB"),
        "memory": Figure("Share of plain", "share"),
    }

    @staticmethod
    def measure(work, name, width, cut):
        networks, args = contenders(name, width, cut)
        small = [tensor[:256].clone() for tensor in args]
        row = {
            f"{side}_memory": fresh(first_call, work, side, network, small, args, **ALLOCATOR)[0]
            for side, network in networks.items()
        }
        if work == "training":
            # Plain's statistics of so many rows lose 1.4e-4 of the logits; ours 1e-6.
            check_first_step({side: (network, args) for side, network in networks.items()}, 5e-4, 1e-3)
            row |= alternate({side: partial(training_step, net, *args) for side, net in networks.items()}, warm=True)
        else:
            runs = {side: partial(inference(side, network), *args) for side, network in networks.items()}
            with torch.inference_mode():
                row |= alternate(runs, lambda answers: check_close("pv3d", *answers.values()))
        return row | {"of_plain": row["pv3d"] / row["plain"], "memory": row["pv3d_memory"] / row["plain_memory"]}

    @staticmethod
    def targets(work, name, width, cut):
        title = f"{'PIDS' if name == PIDS[0] else 'KP-FCNN'} {work}"
        targets = {"of_plain": Target(f"{title} against plain", 1 / GOALS[work, (name, width)])}
        if (work, name) == ("inference", PIDS[0]):
            targets["memory"] = Target(f"Peak memory in {title}, share of plain", 1 / 4)
        return targets
