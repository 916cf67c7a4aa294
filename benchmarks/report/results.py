"""Read the kept asv results back into the rows of the groups."""

import ast
import math
from importlib import import_module
from pkgutil import iter_modules

from asv.results import iter_results_for_machine

from benchmarks import suite
from benchmarks.harness import Group

from .tables import Row


def groups():
    """Every group of the suite, by name."""
    for module in iter_modules(suite.__path__):
        import_module(f"{suite.__name__}.{module.name}")
    return {group.__name__: group for group in Group.__subclasses__() if group.__module__.startswith(suite.__name__)}


def prefix(group):
    """How asv's names for the group's figures start."""
    return f"{group.__module__.partition('.')[2]}.{group.__name__}.track_"


def latest_rows(group, folder, machine):
    """The row of each case that was measured last. Its figures all come from one file."""
    start, found = prefix(group), []
    for results in iter_results_for_machine(folder, machine):
        names = [name for name in group.figures if results.benchmark_version.get(start + name) == group.version]
        if not names:
            continue
        rows, described = {}, "{cpu}, {num_cpu} cores, Python {python}".format(**results.params)
        for name in names:
            params = results.get_result_params(start + name)
            for case, value in zip(params[0], results.get_result_value(start + name, params), strict=True):
                if value is None or not math.isnan(value):  # None failed; NaN was not run, or does not apply
                    row = rows.setdefault(ast.literal_eval(case), Row({}, results.commit_hash[:8], described))
                    row.figures.update({} if value is None else {name: value})
        found.append((max(results.started_at[start + name] for name in names), rows))
    latest = {case: row for _, rows in sorted(found, key=lambda pair: pair[0]) for case, row in rows.items()}
    return {case: latest[case] for case in group.cases if case in latest}
