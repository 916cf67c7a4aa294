"""Loaded by asv, so that kept results name no host and no path.

This folder has no __init__.py, or asv would import it among the benchmarks, where asv itself is not installed.
"""

import os
import re
import sys

import torch
from asv.environment import ExistingEnvironment
from asv.machine import Machine, MachineCollection


class Installed(ExistingEnvironment):
    """`-E installed:same` is `--python=same`, without the interpreter's path in the results."""

    tool_name = "installed"
    python = "{}.{}".format(*sys.version_info)
    name = f"installed-py{python}"
    matches_python_fallback = False


def setup():
    """Name this machine after its processor, unless PV3D_MACHINE names it."""
    facts = Machine.get_defaults() | {"os": sys.platform}
    facts["cpu"] += f" ({torch.backends.cpu.get_cpu_capability()})"
    name = os.environ.get("PV3D_MACHINE") or "-".join(re.findall(r"\w+", f"{facts['cpu']} {facts['num_cpu']}".lower()))
    MachineCollection.save(name, facts | {"machine": name})
    Machine.hardcoded_machine_name = name
    if {"-q", "--quick"} & set(sys.argv):
        os.environ["PV3D_QUICK"] = "1"
