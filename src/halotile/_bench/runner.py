"""Runs a suite: every result is checked, then the entrants are timed in turn, round by round."""

import contextlib
import functools
import importlib.util
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from halotile._bench import comparisons
from halotile._bench.limits import Gauges
from halotile._bench.suite import Case, Entrant, Suite
from halotile._bench.worker import EntrantFailed, Worker
from halotile._core import timing
from halotile._core.elements import Array

_BUDGET = 0.02  # seconds per form and round
_HOPELESS = 1.5  # a form this many times slower than the entrant's best is not timed again


@dataclass
class _Standing:
    """One entrant on one case. The dictionaries are keyed by the number of the form."""

    entrant: Entrant
    worker: Worker
    names: dict[int, str] = field(default_factory=dict)
    errors: dict[int, float] = field(default_factory=dict)
    seconds: dict[int, list[float]] = field(default_factory=dict)
    failure: str = ""


def run(
    suite: Suite,
    cases: Sequence[Case],
    entrants: Sequence[Entrant],
    gauges: Gauges | None,
    *,
    threads: int,
    rounds: int,
    starting: Callable[[Case], None],
) -> dict[str, Any]:
    """The results, as they go into JSON."""
    missing = [e for e in entrants if not all(map(importlib.util.find_spec, e.needs))]
    present = [e for e in entrants if e not in missing]
    workers = {e.library or e.name: Worker(suite.name, threads) for e in present}
    rows = []
    with contextlib.ExitStack() as stack:
        for worker in workers.values():
            stack.callback(worker.close)
        for case in cases:
            starting(case)
            standings = [_Standing(e, workers[e.library or e.name]) for e in present]
            expected, limits = suite.expected(case.spec), []
            timing.wait_until_idle()
            _take_turns(standings, functools.partial(_check, case=case, expected=expected))
            for _ in range(rounds):
                if gauges:
                    limits.append(gauges.measure(suite.bound))
                    timing.wait_until_idle()
                _take_turns(standings, _time)
            for worker in {standing.worker for standing in standings if standing.names}:
                worker.ask("forget")
            rows.append(_row(suite, case, standings, statistics.median(limits) if limits else None))
    return {
        "suite": suite.name,
        "bound": suite.bound,
        "not_installed": sorted({e.library or e.name for e in missing}),
        "cases": rows,
        "comparisons": comparisons.summaries(suite.comparisons, rows),
    }


def _take_turns(standings: list[_Standing], turn: Callable[[_Standing], None]) -> None:
    for standing in standings:
        try:
            turn(standing)
        except EntrantFailed as failure:
            standing.seconds, standing.failure = {}, str(failure)


def _check(standing: _Standing, case: Case, expected: Array) -> None:
    tolerance = case.tolerance if standing.entrant.ours else case.peer_tolerance
    forms = standing.worker.ask("prepare", standing.entrant.name, case.spec)
    for number, (name, result) in enumerate(forms):
        standing.names[number], standing.errors[number] = name, _error(result, expected)
        if standing.errors[number] <= tolerance:
            standing.seconds[number] = []
        elif standing.entrant.ours:
            raise EntrantFailed(f"wrong by {standing.errors[number]:.1e} of the largest output")
    if forms and not standing.seconds:
        raise EntrantFailed(f"wrong by {min(standing.errors.values()):.1e} of the largest output")


def _error(result: Array, expected: Array) -> float:
    if result.shape != expected.shape:
        return math.inf
    largest = float(np.abs(expected).max()) or 1.0
    return float(np.abs(result.astype(np.float64) - expected).max()) / largest


def _time(standing: _Standing) -> None:
    if not standing.seconds:
        return
    quickest = {n: min(times, default=0) for n, times in standing.seconds.items()}
    forms = [n for n in quickest if quickest[n] <= _HOPELESS * min(quickest.values())]
    times = standing.worker.ask("time", standing.entrant.name, forms, _BUDGET)
    for number, seconds in zip(forms, times, strict=True):
        standing.seconds[number].append(seconds)


def _row(
    suite: Suite, case: Case, standings: list[_Standing], limit: float | None
) -> dict[str, Any]:
    results: dict[str, dict[str, Any]] = {}
    for standing in standings:
        if standing.failure:
            results[standing.entrant.name] = {"failure": standing.failure}
        elif standing.seconds:
            seconds, best = min((statistics.median(t), n) for n, t in standing.seconds.items())
            results[standing.entrant.name] = {
                "seconds": seconds,
                "form": standing.names[best],
                "error": standing.errors[best],
            }
    ours = results.get(suite.entrants[0].name, {}).get("seconds")
    rate = ours and getattr(case, suite.bound) / ours
    return {
        "name": case.name,
        "tags": list(case.tags),
        "flops": case.flops,
        "bytes": case.bytes,
        "results": results,
        "rate": rate,
        "limit": limit,
        "share_of_limit": rate and limit and rate / limit,
        "ratio": comparisons.ratio(suite.comparisons[0], results),
    }
