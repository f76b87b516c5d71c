"""What `halotile check` prints after a clean run: the totals, and the lines that waste the most."""

from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Table

from halotile._core.integers import ceil_div
from halotile._cuda.gpu import SECTOR
from halotile.emulator._faults import KernelFault, Line
from halotile.emulator._report import COUNTERS, Counters, Report

_LINES_SHOWN = 8


class _Traffic(NamedTuple):
    """The loads, or the stores, of global memory."""

    requests: int
    sectors: int
    bytes: int

    @property
    def wasted_sectors(self) -> int:
        """Those beyond the fewest that could hold the bytes of each request, on average."""
        return self.sectors - max(self.requests, ceil_div(self.bytes, SECTOR))

    def __str__(self) -> str:
        if not self.requests:
            return "none"
        each, share = self.sectors / self.requests, self.bytes / (SECTOR * self.sectors)
        return f"{self.requests:,} requests, {each:.1f} sectors each, {share:.0%} of bytes used"


def as_data(report: Report) -> dict[str, Any]:
    def numbers(counters: Counters) -> dict[str, int]:
        counted = {name: getattr(counters, name) for name in COUNTERS}
        return counted | {"wasted_sectors": wasted_sectors(counters)}

    facts = ("kernel", "grid", "block", "shared_bytes", "registers", "spill_bytes")
    lines = [
        {"file": line.file, "line": line.number, "text": line.text, **numbers(counters)}
        for line, counters in _by_waste(report)
    ]
    launch = {name: getattr(report, name) for name in facts}
    warnings = [describe(each) for each in report.warnings]
    return {**launch, "fault": None, "warnings": warnings, **numbers(report), "lines": lines}


def describe(fault: KernelFault) -> dict[str, Any]:
    where = {key: getattr(fault, key) for key in ("kind", "file", "line", "block", "thread")}
    return where | {"message": str(fault)}


def show(report: Report) -> None:
    conflicts = report.shared_bank_conflicts
    totals = {
        "instructions": f"{report.instructions:,}",
        "global loads": str(_loads(report)),
        "global stores": str(_stores(report)),
        "shared memory": f"{report.shared_requests:,} requests, {conflicts:,} bank conflicts",
        "atomics": f"{report.atomic_requests:,} requests",
    }
    if report.registers is not None:
        totals["registers"] = f"{report.registers}, with {report.spill_bytes} bytes spilled"
    print(f"{report.kernel}: no fault in grid {report.grid} of block {report.block}")
    for label, text in totals.items():
        print(f"  {label:<14} {text}")
    for warning in report.warnings:
        print(f"warning: {warning}")
    worst = [(line, each) for line, each in _by_waste(report)[:_LINES_SHOWN] if waste(each)]
    if not worst:
        print("No line wastes a sector or has a bank conflict.")
        return
    table = Table(box=None, pad_edge=False)
    for heading in ("line", "wasted\nsectors", "bank\nconflicts"):
        table.add_column(heading, justify="left" if heading == "line" else "right", no_wrap=True)
    table.add_column("source", overflow="fold")
    for line, each in worst:
        figures = f"{wasted_sectors(each):,}", f"{each.shared_bank_conflicts:,}"
        table.add_row(str(line), *figures, line.text)
    print()
    Console(highlight=False, markup=False, emoji=False).print(table)


def _loads(c: Counters) -> _Traffic:
    return _Traffic(c.global_load_requests, c.global_load_sectors, c.global_load_bytes)


def _stores(c: Counters) -> _Traffic:
    return _Traffic(c.global_store_requests, c.global_store_sectors, c.global_store_bytes)


def wasted_sectors(counters: Counters) -> int:
    return _loads(counters).wasted_sectors + _stores(counters).wasted_sectors


def waste(counters: Counters) -> int:
    return wasted_sectors(counters) + counters.shared_bank_conflicts


def _by_waste(report: Report) -> list[tuple[Line, Counters]]:
    return sorted(report.lines.items(), key=lambda item: -waste(item[1]))
