"""Fill in a page: `<!-- table NAME -->` up to `<!-- end -->` holds a group's table, or the summary of the targets."""

import re
from typing import NamedTuple

MARKED = re.compile(r"(<!-- table (\w+) -->\n).*?(<!-- end -->)", re.S)


class Row(NamedTuple):
    figures: dict  # by name; empty if measuring failed
    commit: str
    machine: str


def fill(page, tables):
    return MARKED.sub(lambda found: f"{found[1]}{tables[found[2]]}\n{found[3]}", page)


def markdown(header, lines, text_columns=1):
    rule = ["---" if column < text_columns else "--:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(line)} |".replace(" x ", " × ") for line in (header, rule, *lines))


def group_table(group, rows):
    if not rows:
        return "Not measured yet."
    names = [name for name in group.figures if any(name in row.figures for row in rows.values())]
    lines = []
    for case, args in group.cases.items():
        if not (row := rows.get(case)) or not row.figures:
            lines.append([f"{case}: **{'failed' if row else 'not measured'}**"] + [""] * len(names))
            continue
        targets, missed, line = group.targets(*args), group.missed(case, row.figures), [case]
        for name in names:
            show = group.figures[name].show
            text = show(row.figures[name]) if name in row.figures else "-"
            if name in targets:
                goal = show(targets[name].most)
                text = f"**{text}, misses {goal}**" if name in missed else f"{text}, meets {goal}"
            line.append(text)
        lines.append(line)
    commits = ", ".join(sorted({f"`{row.commit}`" for row in rows.values()}))
    header = ["", *(group.figures[name].title for name in names)]
    return f"{markdown(header, lines)}\n\nMeasured at {commits}."


def summary(measured):
    """A line for each target: its worst case, and in how many cases it holds. An absent figure does not hold."""
    lines = []
    for group, rows in measured.items():
        values = {}
        for case, args in group.cases.items():
            for name, target in group.targets(*args).items():
                values.setdefault((name, target), []).append(rows[case].figures.get(name) if case in rows else None)
        for (name, (title, most)), found in values.items():
            figure, known = group.figures[name], [value for value in found if value is not None]
            met = sum(value <= most for value in known)
            verdict = f"{'yes' if met == len(found) else '**no**'}, {met} of {len(found)}" if known else "not measured"
            span = " to ".join(dict.fromkeys(map(figure.show, (max(known), min(known))))) if known else "-"
            lines.append([title, figure.show(most), span, verdict])
    machines = {row.machine for rows in measured.values() for row in rows.values()}
    table = markdown(["", "Target", "Worst to best", "Met"], lines)
    return f"{table}\n\nOn {'; '.join(sorted(machines))}." if machines else table
