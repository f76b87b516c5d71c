"""What `halotile run` says when a program has ended. It goes to stderr: stdout is the program's."""

import signal
import sys
from collections import Counter, defaultdict
from typing import Any

from rich.console import Console
from rich.table import Table

from halotile._cli import check_report
from halotile.emulator._host.session import Outcome
from halotile.emulator._report import COUNTERS, Report

_TIMES = "the times between events are the emulator's, and say nothing about a GPU's"
_WARNINGS_SHOWN = 20
_SUMMED = (*COUNTERS, "wasted_sectors")


class Totals:
    """What `halotile check` would report of each launch, summed for each kernel."""

    def __init__(self) -> None:
        self._kernels = defaultdict[str, Counter[str]](Counter)
        self._lines = defaultdict[tuple[str, str, int, str], Counter[str]](Counter)

    def add(self, report: Report) -> None:
        data = check_report.as_data(report)
        self._kernels[report.kernel].update({"launches": 1} | {key: data[key] for key in _SUMMED})
        for line in data["lines"]:
            place = report.kernel, line["file"], line["line"], line["text"]
            self._lines[place].update({key: line[key] for key in _SUMMED})

    def kernels(self) -> list[dict[str, Any]]:
        """In the order of their first launches, each with its wasteful lines from the worst."""
        worst_first = sorted(self._lines.items(), key=lambda item: -_waste(item[1]))
        lines = defaultdict(list)
        for (kernel, file, number, text), sums in worst_first:
            if _waste(sums):
                lines[kernel].append({"file": file, "line": number, "text": text, **sums})
        return [
            {"kernel": name, **sums, "lines": lines[name]} for name, sums in self._kernels.items()
        ]


def as_data(outcome: Outcome, totals: Totals) -> dict[str, Any]:
    return {
        "status": outcome.status,
        "fault": outcome.fault and outcome.fault._asdict(),
        "warnings": [each._asdict() for each in outcome.warnings],
        "notes": _notes(outcome),
        "kernels": totals.kernels(),
    }


def show(outcome: Outcome, totals: Totals) -> None:
    lines = [f"warning: {each.message}" for each in outcome.warnings[:_WARNINGS_SHOWN]]
    if len(outcome.warnings) > _WARNINGS_SHOWN:
        lines.append(f"--json has {len(outcome.warnings) - _WARNINGS_SHOWN} more warnings")
    lines += [f"note: {each}" for each in _notes(outcome)]
    if outcome.fault:
        lines.append(outcome.fault.message)
    if lines:
        print("", *lines, sep="\n", file=sys.stderr)
    if (kernels := totals.kernels()) and not outcome.fault:
        print(file=sys.stderr)
        console = Console(file=sys.stderr, highlight=False, markup=False, emoji=False)
        console.print(_table(kernels))


def _table(kernels: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("kernel", overflow="fold")
    for heading in ("launches", "global\nsectors", "wasted\nsectors", "bank\nconflicts"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("worst line", overflow="fold")
    for each in kernels:
        sectors = each["global_load_sectors"] + each["global_store_sectors"]
        figures = each["launches"], sectors, each["wasted_sectors"], each["shared_bank_conflicts"]
        worst = [f"{line['file']}:{line['line']}" for line in each["lines"][:1]]
        table.add_row(each["kernel"], *(f"{figure:,}" for figure in figures), *worst)
    return table


def _waste(sums: Counter[str]) -> int:
    return sums["wasted_sectors"] + sums["shared_bank_conflicts"]


def _notes(outcome: Outcome) -> list[str]:
    notes = [_TIMES] * outcome.asked_for_times
    if outcome.status is not None and outcome.status < 0:
        notes.append(f"the program was ended by a signal: {signal.strsignal(-outcome.status)}")
    return notes
