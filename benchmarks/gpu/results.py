"""All that is known so far, written after every step: as JSON, and as tables."""

import json
from collections import Counter
from datetime import UTC, datetime
from time import monotonic

from ..report import tables
from . import device
from .groups import GROUPS

UNFINISHED = "unfinished"


class Results:
    def __init__(self, path, steps, start):
        self.path, self.page, self.start = path, path.with_suffix(".md"), start
        self.machine = device.describe() | {"date": f"{datetime.now(UTC):%Y-%m-%d}"}
        self.parity = {"outcome": UNFINISHED, "error": None, "tests": {}} if "Parity" in steps else None
        self.groups = {
            name: {case: {"outcome": UNFINISHED, "figures": {}, "errors": {}} for case in GROUPS[name].cases}
            for name in steps
            if name in GROUPS
        }
        self._saved = start

    def add_test(self, collected=(), test=None, **result):
        tests = self.parity["tests"]
        for name in collected:
            tests.setdefault(name, {"outcome": "collected" if device.REHEARSAL else UNFINISHED})
        if test is not None and tests.get(test, {}).get("outcome") != "failed":  # the first failure is the cause
            tests[test] = result
        if monotonic() > self._saved + 1:
            self.save()

    def end_parity(self, error):
        """Skipped tests do not pass, and nor does a run of none."""
        wanted = "collected" if device.REHEARSAL else "passed"
        right = not error and {test["outcome"] for test in self.parity["tests"].values()} == {wanted}
        self.parity |= {"outcome": wanted if right else "failed", "error": error}
        self._announce(self._parity_line())

    def add_row(self, name, case, figures, errors, seconds=None):
        missed = not device.REHEARSAL and GROUPS[name].missed(case, figures)
        outcome = "failed" if errors else "missed" if missed else "passed"
        kept = {} if device.REHEARSAL else figures
        self.groups[name][case] = {"outcome": outcome, "figures": kept, "errors": errors, "seconds": seconds}
        self._announce(f"{name}, {case}: {outcome}")

    def unfinished(self, name):
        return [case for case, row in self.groups[name].items() if row["outcome"] == UNFINISHED]

    @property
    def passed(self):
        outcomes = {row["outcome"] for rows in self.groups.values() for row in rows.values()}
        return outcomes | ({self.parity["outcome"]} if self.parity else set()) <= {"passed", "collected"}

    def save(self):
        groups = {
            name: {case: row | {"figures": _figures(GROUPS[name], case, row["figures"])} for case, row in rows.items()}
            for name, rows in self.groups.items()
        }
        record = {"rehearsal": device.REHEARSAL, "passed": self.passed, "seconds": round(monotonic() - self.start)}
        record |= {"machine": self.machine, "parity": self.parity, "groups": groups}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        _replace(self.path, json.dumps(record, indent=1, ensure_ascii=False))
        _replace(self.page, "\n\n".join(["# GPU check", self.digest(), *self._tables()]))
        self._saved = monotonic()

    def digest(self):
        """Short enough for the end of a terminal."""
        parts = ["\n".join(self._problems()), self._parity_line()]
        if not device.REHEARSAL and any(hasattr(GROUPS[name], "track_target") for name in self.groups):
            parts.append(tables.summary({GROUPS[name]: self._rows(name) for name in self.groups}))
        counts = _count(row for rows in self.groups.values() for row in rows.values())
        verdict = f"{'Passed' if self.passed else 'Not passed'}, on {self.machine['inputs']} inputs. Rows: {counts}."
        return "\n\n".join(filter(None, [*parts, verdict + " A rehearsal: nothing ran on a GPU." * device.REHEARSAL]))

    def _announce(self, line):
        self.save()
        print(f"{monotonic() - self.start:4.0f} s  {line}", flush=True)

    def _parity_line(self):
        if not self.parity:
            return "Parity: not run."
        return f"Parity: {self.parity['outcome']}. Tests: {_count(self.parity['tests'].values())}."

    def _problems(self, most=20):
        """The last line of each different error. The JSON has them whole."""
        found = {}
        if self.parity:
            errors = {name: test["error"] for name, test in self.parity["tests"].items() if test.get("error")}
            for name, error in (errors or {"pytest": self.parity["error"]}).items():
                found.setdefault(_gist(error), []).append(name.rpartition("/")[2])
        for name, rows in self.groups.items():
            for case, row in rows.items():
                for side, error in row["errors"].items():
                    found.setdefault(_gist(error), []).append(f"{name}, {case}, {side}")
        found.pop("", None)
        for gist, (first, *others) in list(found.items())[:most]:
            yield f"- {first}{f' and {len(others)} more' if others else ''}: {gist}"
        if len(found) > most:
            yield f"- and {len(found) - most} other errors"

    def _rows(self, name):
        machine = "{gpu}, torch {torch}, Triton {triton}".format(**self.machine)
        return {
            case: tables.Row(row["figures"], self.machine["commit"] or "an unknown commit", machine)
            for case, row in self.groups[name].items()
            if row["outcome"] != UNFINISHED
        }

    def _tables(self):
        for name in () if device.REHEARSAL else self.groups:
            yield f"## {name}\n\n{GROUPS[name].__doc__}\n\n{tables.group_table(GROUPS[name], self._rows(name))}"


def _figures(group, case, row):
    """A ratio is our share of the baseline, so `most` is always an upper bound."""
    targets, missed, out = {} if device.REHEARSAL else group.targets(*group.cases[case]), group.missed(case, row), {}
    for name, figure in group.figures.items():
        if name in row or name in targets:
            out[name] = {"title": figure.title, "value": row.get(name), "unit": figure.unit}
        if name in row:
            out[name]["shown"] = figure.show(row[name])
        if name in targets:
            out[name] |= {"target": figure.show(most := targets[name].most), "most": most, "met": name not in missed}
    return out


def _gist(error):
    """The line that names the exception, which advice may follow; else the last."""
    lines = (error or "").strip().splitlines() or [""]
    return next((line for line in reversed(lines) if "Error: " in line), lines[-1]).strip()[:200]


def _count(entries):
    counts = Counter(entry["outcome"] for entry in entries)
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()) or "none"


def _replace(path, text):
    draft = path.with_name(f".{path.name}.part")
    draft.write_text(text + "\n", "utf-8")
    draft.replace(path)
