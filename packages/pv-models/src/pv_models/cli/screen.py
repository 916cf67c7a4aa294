"""What commands show. Bars go to standard error; so does all text under --json, which leaves only the JSON."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

Report = dict[str, Any]


class Screen:
    """Names of files and classes stay text here: nothing is read as markup."""

    def __init__(self, as_json: bool) -> None:
        from rich.console import Console  # here, so that help does not wait for it

        self.as_json = as_json
        self.out, self.err = (
            Console(stderr=stderr, markup=False, emoji=False, highlight=False) for stderr in (as_json, True)
        )

    def say(self, text: str) -> None:
        self.out.print(text, soft_wrap=True)

    def error(self, error: Exception) -> None:
        self.err.print(f"error: {error}", soft_wrap=True)

    def notice(self, text: str) -> None:
        self.err.print(f"notice: {text}", soft_wrap=True)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
        from rich import box
        from rich.table import Table

        table = Table(box=box.SIMPLE_HEAD)
        for column, name in enumerate(header):
            table.add_column(name, justify="left" if column < text_columns else "right", overflow="fold")
        for row in rows:
            table.add_row(*map(_cell, row))
        self.out.print(table)

    def scores(self, scores: Report) -> None:
        rows = [(c["name"], ",".join(map(str, c["codes"])), c["points"], c["iou"]) for c in scores["classes"]]
        self.table(["class", "codes", "points", "IoU %"], [*rows, ("mean", "", scores["points"], scores["miou"])], 2)

    def overrun(self, seconds: float, budget: float) -> None:
        if seconds > budget:
            self.say(f"That is over the {budget:g} s budget, which was too short to also prepare and validate.")

    def departures(self, departures: Sequence[str], *, own: bool = False) -> None:
        """With `own`, of a user's data, which has no paper."""
        if departures or not own:
            title = "Notes:" if own else "Departures from the paper:"
            self.say("\n  - ".join([title, *(departures or ["None known."])]))

    @contextmanager
    def bar(self, title: str, total: float) -> Iterator[Callable[[float], None]]:
        """Yield a function that advances a progress bar, shown on a terminal only."""
        from rich import progress

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            "left",
        )
        with progress.Progress(*columns, console=self.err, transient=True, disable=not self.err.is_terminal) as bars:
            task = bars.add_task(title, total=total)
            yield lambda amount: bars.advance(task, amount)

    def result(self, report: Report) -> Report:
        if self.as_json:
            print(json.dumps(report, indent=2))
        return report


def abridged(names: Sequence[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6:,} more" if len(names) > 6 else "")


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.1f}"
    return "-" if value is None else str(value)
