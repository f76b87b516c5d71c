"""Runs a GPU suite: every result is checked, and then the entrants are timed in turn."""

import gc
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from halotile._bench import comparisons
from halotile._bench.cuda import preparing, suite, timing
from halotile._bench.cuda.card import Card
from halotile._bench.cuda.preparing import Prepared
from halotile._bench.cuda.suite import Case, Entrant, Race
from halotile._bench.limits import Limits
from halotile._planning.views import spelled


def run(
    card: Card,
    name: str,
    prepared: Sequence[Prepared],
    peaks: Limits | None,
    *,
    rounds: int = 5,
    wanted: Callable[[Entrant], bool] = lambda entrant: True,
    starting: Callable[[Case], None] = lambda case: None,
) -> dict[str, Any]:
    """The results of the suite `name`, as they go into JSON."""
    rows = []
    for each in prepared:
        starting(each.case)
        rows.append(run_case(card, each, peaks, rounds=rounds, wanted=wanted))
    return report(name, rows)


def report(name: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
    """It gives each row the ratio of the first comparison that applies to it."""
    compared = suite.load(name).comparisons
    for row in rows:
        applying = (c for c in compared if set(c.tags) <= set(row["tags"]))
        offers = ((c, comparisons.ratio(c, row["results"])) for c in applying)
        first, ratio = next(((c, r) for c, r in offers if r), (compared[0], None))
        row |= {"ratio": ratio, "entrant": first.entrant, "against": list(first.against)}
    return {"suite": name, "cases": rows, "comparisons": comparisons.summaries(compared, rows)}


def run_case(
    card: Card,
    prepared: Prepared,
    peaks: Limits | None = None,
    *,
    rounds: int = 5,
    wanted: Callable[[Entrant], bool] = lambda entrant: True,
) -> dict[str, Any]:
    """One row of a report. It lets go of the case's operands."""
    case, race, prepared.race = prepared.case, prepared.race, None
    try:
        results = _results(card, case, race or case.setup(card.data()), rounds, wanted)
    except Exception as error:
        results = {"the case": {"ours": True, "failure": _reason(error)}}
    if peaks and not case.waited:
        least = max(case.flops / peaks.flops, case.bytes / peaks.bytes)
        for result in results.values():
            if "seconds" in result:
                result["share_of_limit"] = least / result["seconds"]
    facts = {"flops": case.flops, "bytes": case.bytes, "waited": case.waited}
    return {"name": case.name, "tags": list(case.tags), **facts, "results": results}


def has_failed(report: dict[str, Any]) -> bool:
    results = (result for row in report["cases"] for result in row["results"].values())
    return any(result["ours"] and "failure" in result for result in results)


def _results(
    card: Card, case: Case, race: Race, rounds: int, wanted: Callable[[Entrant], bool]
) -> dict[str, dict[str, Any]]:
    checked = [(e, _check(case, e, race.expected)) for e in race.entrants if wanted(e)]
    right = [(entrant, result) for entrant, result in checked if "failure" not in result]
    gc.disable()  # a collection would land in one entrant's turn
    try:
        timings = timing.measure(card, [entrant for entrant, _ in right], rounds, case.waited)
    finally:
        gc.enable()
    for (_, result), measured in zip(right, timings, strict=True):
        result |= measured._asdict()
    results: dict[str, dict[str, Any]] = {}
    for entrant, result in checked:
        results[entrant.name] = min(results.get(entrant.name, result), result, key=_rank)
    return results


def _rank(result: dict[str, Any]) -> float:
    """Of the forms with one name the fastest is shown, unless it hides a failure of ours."""
    return float(result.get("seconds", -math.inf if result["ours"] else math.inf))


def _check(case: Case, entrant: Entrant, expected: Any) -> dict[str, Any]:
    result: dict[str, Any] = {"ours": entrant.ours, "form": entrant.form}
    try:
        with timing.settings_of(entrant):
            value = entrant.calls[0]()
        if plan := preparing.plan_of(entrant):
            algorithm = spelled(plan.algorithm.name, plan.algorithm.knobs)
            result |= {"algorithm": algorithm, "estimate": plan.schedule.seconds}
        if entrant.result is None:
            return result
        error = _error(entrant.result(value), expected)
    except Exception as failure:
        return result | {"failure": _reason(failure)}
    if not error <= (case.tolerance if entrant.ours else case.peer_tolerance):
        return result | {"failure": f"wrong by {error:.1e} of the largest output"}
    return result | {"error": error}


def _error(value: Any, expected: Any) -> float:
    got, want = (a if torch.is_tensor(a) else torch.from_dlpack(a) for a in (value, expected))  # type: ignore[attr-defined]
    if got.shape != want.shape:
        return math.inf
    want = want if want.dtype == torch.float64 else want.float()
    return float((got.to(want.dtype) - want).abs().max()) / (float(want.abs().max()) or 1.0)


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
