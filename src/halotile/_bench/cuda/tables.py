"""A GPU suite's results, for the terminal."""

from typing import Any

from rich.console import Console

from halotile._bench import tables


def show(console: Console, report: dict[str, Any]) -> None:
    rows = report["cases"]
    names = list(dict.fromkeys(name for row in rows for name in row["results"]))
    table = tables.new_table(f"{report['suite']}, µs", [*names, "ratio", "of peak", "host µs"])
    table.add_column("algorithm")
    for row in rows:
        ours = row["results"].get(row["entrant"], {})
        table.add_row(
            row["name"],
            *(_microseconds(row["results"].get(name, {})) for name in names),
            tables.ratio_cell(row["ratio"]),
            f"{ours['share_of_limit']:.0%}" if "share_of_limit" in ours else "",
            f"{ours['host_seconds'] * 1e6:.1f}" if "host_seconds" in ours else "",
            ours.get("algorithm", ""),
        )
    tables.show_with_comparisons(console, table, report)
    if any(result.get("waits") for row in rows for result in row["results"].values()):
        console.print("* The call waits for the GPU, so its time includes some of the host's.")


def _microseconds(result: dict[str, Any]) -> str:
    if "seconds" not in result:
        return "failed" if result else ""
    return f"{result['seconds'] * 1e6:,.1f}" + ("*" if result["waits"] else "")
