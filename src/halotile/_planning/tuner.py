"""`halotile.tune`."""

import contextlib
import statistics
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from halotile._core import tuning, tuning_file
from halotile._core.plan import Algorithm, Operation, Plan, Unsuitable
from halotile._planning import calls, facts, measures
from halotile._planning.calls import UserCall
from halotile._planning.progress import progress_bar

_HOPELESS = 20  # times the lowest estimate. The models err by far less.
_BEARABLE_SECONDS = 0.05  # a candidate that should take less is timed, however hopeless
_FINALISTS = 4
_CLOSE = 1.3  # times the best time: noise could hide a winner within this
_ROUNDS = 5


@dataclass(frozen=True)
class Trial:
    """One candidate, and what a call with it took."""

    algorithm: Algorithm
    seconds: float


def tune(function: Any, /, *args: Any, save: bool = True, **kwargs: Any) -> list[Trial]:
    """Time the algorithms and knobs that suit `function(*args, **kwargs)`, fastest first.

    `function` is one of halotile's operations, or a `Conv2d`. From now on "auto" uses the winner
    for these shapes, types and options; so do later runs on this machine, unless `save` is False.
    A candidate whose result differs from the call's own by more than rounding is left out, with a
    warning. No argument is written to, not even `out`.

    If the call names an algorithm, only its settings are timed, and "auto" is left as it was. On
    the emulator, `seconds` is an estimate from the counters that serves only to rank.
    """
    if not isinstance(save, bool):
        raise TypeError(f"save must be True or False, not {save!r}")
    call = calls.bind(function, args, kwargs)
    plan = call.plan()
    if not plan.problem.flops:
        raise ValueError(f"there is nothing to tune in an empty problem: {facts.summary(plan)}")
    candidates = _candidates(call.operation, plan, call.algorithm)
    with progress_bar(len(candidates) + _ROUNDS) as step:
        trials = _race(measures.with_own_out(call), plan, candidates, step)
    if call.algorithm.name == "auto":
        _crown(call.operation, plan, trials[0].algorithm, save)
    return trials


def _candidates(operation: Operation, current: Plan, asked: Algorithm) -> list[Algorithm]:
    """Each with its knobs resolved, so that no two are the same plan."""
    problem, machine, auto = current.problem, current.machine, asked.name == "auto"
    estimates = {current.algorithm: current.schedule.seconds}
    for method in operation.methods_on(machine).values():
        if not (method.automatic if auto else method.name == asked.name):
            continue
        settings: list[Mapping[str, Any]] = [{}]
        with contextlib.suppress(Unsuitable):
            settings += method.variants(problem, machine)
        for knobs in settings:
            with contextlib.suppress(ValueError):  # it cannot take this problem
                algorithm = Algorithm(method.name, **{**knobs, **asked.knobs})
                plan = operation.plan(problem, machine, algorithm)
                if not (auto and plan.schedule.narrows):
                    estimates[plan.algorithm] = plan.schedule.seconds
    most = max(_HOPELESS * min(estimates.values()), _BEARABLE_SECONDS)
    return [each for each, seconds in estimates.items() if seconds <= most]


def _race(
    call: UserCall, plan: Plan, candidates: list[Algorithm], step: Callable[[str], None]
) -> list[Trial]:
    """Every candidate is checked and timed once. Then the closest take turns, against drift."""
    check, times = measures.Check(call), dict[Algorithm, list[float]]()
    for algorithm in candidates:
        step(facts.spelled(algorithm))
        try:
            times[algorithm] = [measures.checked_seconds(call.using(algorithm), plan, check)]
        except (RuntimeError, MemoryError) as error:
            warnings.warn(f"tune leaves out {algorithm}: {error}", RuntimeWarning, stacklevel=3)
    if not times:
        raise RuntimeError("no candidate ran correctly: the warnings above say why")
    if not plan.machine.is_emulated:  # counters have no noise
        _finals(call, plan, times, step)
    trials = (Trial(algorithm, statistics.median(each)) for algorithm, each in times.items())
    return sorted(trials, key=lambda trial: trial.seconds)


def _finals(
    call: UserCall, plan: Plan, times: dict[Algorithm, list[float]], step: Callable[[str], None]
) -> None:
    """Add to the leaders' times, until one leads that has been timed more than once."""
    while True:
        medians = {algorithm: statistics.median(each) for algorithm, each in times.items()}
        leaders = sorted(medians, key=medians.__getitem__)[:_FINALISTS]
        close = [each for each in leaders if medians[each] <= _CLOSE * medians[leaders[0]]]
        if len(close) == 1 or len(times[leaders[0]]) > 1:
            return
        finalists = {each: call.using(each) for each in close}
        for number in range(_ROUNDS):
            step(f"the best {len(close)}, round {number + 1}")
            for algorithm, each in finalists.items():
                times[algorithm].append(measures.seconds(each, plan))


def _crown(operation: Operation, plan: Plan, winner: Algorithm, save: bool) -> None:
    entry = tuning.Entry(
        machine=tuning.name_of(plan.machine),
        operation=operation.name,
        problem=tuning.identity_of(plan.problem),
        algorithm=winner.name,
        knobs=dict(winner.knobs),
        summary=facts.summary(plan),
    )
    tuning.adopt(entry)
    operation.forget()
    if save:
        tuning_file.save(tuning.path(), entry)
