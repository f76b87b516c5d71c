"""A suite's results, for the terminal."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from halotile._bench.suite import Suite

_UNITS = {"flops": "GFLOP/s", "bytes": "GB/s"}


def show(console: Console, suite: Suite, report: dict[str, Any]) -> None:
    show_with_comparisons(console, _times(suite, report), report)
    if report["not_installed"]:
        console.print(f"Not installed, and so not timed: {', '.join(report['not_installed'])}")


def show_with_comparisons(console: Console, times: Table, report: dict[str, Any]) -> None:
    for table in (times, _comparisons(report)):
        if table.row_count:
            # Wider than the terminal is better than figures with their ends cut off.
            table.width = console.measure(table, options=console.options.update_width(999)).maximum
            console.print(table, crop=False)
    for row in report["cases"]:
        for name, result in row["results"].items():
            if "failure" in result:
                console.print(f"{name} failed on {row['name']}: {result['failure']}")


def _times(suite: Suite, report: dict[str, Any]) -> Table:
    entered = {name for row in report["cases"] for name in row["results"]}
    names = [e.name for e in suite.entrants if e.shown and e.name in entered]
    table = new_table(f"{suite.name}, ms", [*names, "ratio", _UNITS[suite.bound], "of limit"])
    for row in report["cases"]:
        table.add_row(
            row["name"],
            *(_milliseconds(row["results"].get(name, {})) for name in names),
            ratio_cell(row["ratio"]),
            f"{row['rate'] / 1e9:.1f}" if row["rate"] else "",
            f"{row['share_of_limit']:.0%}" if row["share_of_limit"] else "",
        )
    return table


def _comparisons(report: dict[str, Any]) -> Table:
    table = new_table(
        "comparison (the first is the ratio above)", ["geometric mean", "worst", "on"]
    )
    for summary in report["comparisons"]:
        ratios = (ratio_cell(summary[key]) for key in ("geometric_mean", "worst"))
        table.add_row(summary["title"], *ratios, summary["worst_case"])
    return table


def new_table(first: str, others: list[str]) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, pad_edge=False)
    for header in others:
        table.add_column(header, justify="right")
    return table


def _milliseconds(result: dict[str, Any]) -> str:
    if "seconds" not in result:
        return "failed" if result else ""
    value = 1e3 * result["seconds"]
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def ratio_cell(value: float | None) -> Text:
    return Text(f"{value:.2f}×", style="red" if value < 1 else "green") if value else Text()
