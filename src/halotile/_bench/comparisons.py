"""The ratios that a suite reports, from its rows of results."""

import statistics
from collections.abc import Sequence
from typing import Any

from halotile._bench.suite import Comparison


def summaries(compared: Sequence[Comparison], rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One for each comparison that has a case."""
    return [summary for each in compared if (summary := _summary(each, rows))]


def ratio(comparison: Comparison, results: dict[str, dict[str, Any]]) -> float | None:
    times: dict[str, float] = {k: r["seconds"] for k, r in results.items() if "seconds" in r}
    others = [times[name] for name in comparison.against if name in times]
    if not others or comparison.entrant not in times:
        return None
    return min(others) / times[comparison.entrant]


def _summary(comparison: Comparison, rows: list[dict[str, Any]]) -> dict[str, Any] | None:
    ratios = {
        row["name"]: found
        for row in rows
        if set(comparison.tags) <= set(row["tags"]) and (found := ratio(comparison, row["results"]))
    }
    if not ratios:
        return None
    worst = min(ratios, key=ratios.__getitem__)
    return {
        "title": comparison.title,
        "geometric_mean": statistics.geometric_mean(ratios.values()),
        "worst": ratios[worst],
        "worst_case": worst,
        "ratios": ratios,
    }
