"""What `halotile run` says when a program has ended. It goes to stderr: stdout is the program's."""

import signal
import sys
from typing import Any

from rich.console import Console
from rich.table import Table

from halotile._cli.check_report import waste, wasted_sectors
from halotile.emulator._faults import Line
from halotile.emulator._host.context import KernelTotals
from halotile.emulator._host.session import Outcome
from halotile.emulator._report import COUNTERS, Counters

_TIMES = "the times between events are the emulator's, and say nothing about a GPU's"
_WARNINGS_SHOWN = 20


def as_data(outcome: Outcome) -> dict[str, Any]:
    def numbers(counters: Counters) -> dict[str, int]:
        counted = {name: getattr(counters, name) for name in COUNTERS}
        return counted | {"wasted_sectors": wasted_sectors(counters)}

    def kernel(name: str, totals: KernelTotals) -> dict[str, Any]:
        lines = [
            {"file": line.file, "line": line.number, "text": line.text, **numbers(counters)}
            for line, counters in _wasteful(totals)
        ]
        return {
            "kernel": name,
            "launches": totals.launches,
            **numbers(totals.counters),
            "lines": lines,
        }

    return {
        "status": outcome.status,
        "fault": outcome.fault and outcome.fault._asdict(),
        "warnings": [each._asdict() for each in outcome.warnings],
        "notes": _notes(outcome),
        "kernels": [kernel(*each) for each in outcome.kernels.items()],
    }


def show(outcome: Outcome) -> None:
    lines = [f"warning: {each.message}" for each in outcome.warnings[:_WARNINGS_SHOWN]]
    if len(outcome.warnings) > _WARNINGS_SHOWN:
        lines.append(f"--json has {len(outcome.warnings) - _WARNINGS_SHOWN} more warnings")
    lines += [f"note: {each}" for each in _notes(outcome)]
    if outcome.fault:
        lines.append(outcome.fault.message)
    if lines:
        print("", *lines, sep="\n", file=sys.stderr)
    if outcome.kernels and not outcome.fault:
        print(file=sys.stderr)
        console = Console(file=sys.stderr, highlight=False, markup=False, emoji=False)
        console.print(_table(outcome))


def _table(outcome: Outcome) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("kernel", overflow="fold")
    for heading in ("launches", "global\nsectors", "wasted\nsectors", "bank\nconflicts"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("worst line", overflow="fold")
    for name, totals in outcome.kernels.items():
        counters = totals.counters
        sectors = counters.global_load_sectors + counters.global_store_sectors
        figures = (
            totals.launches,
            sectors,
            wasted_sectors(counters),
            counters.shared_bank_conflicts,
        )
        worst = [str(line) for line, _ in _wasteful(totals)[:1]]
        table.add_row(name, *(f"{each:,}" for each in figures), *worst)
    return table


def _wasteful(totals: KernelTotals) -> list[tuple[Line, Counters]]:
    wasteful = [(line, each) for line, each in totals.lines.items() if waste(each)]
    return sorted(wasteful, key=lambda item: -waste(item[1]))


def _notes(outcome: Outcome) -> list[str]:
    notes = [_TIMES] * outcome.asked_for_times
    if outcome.status is not None and outcome.status < 0:
        notes.append(f"the program was ended by a signal: {signal.strsignal(-outcome.status)}")
    return notes
