"""How `tune` checks a candidate, and how it measures one on each device."""

import math
from typing import Any

import numpy as np

from halotile._core import arrays, timing
from halotile._core.elements import Array, cast, element_of, float64
from halotile._core.integers import ceil_div
from halotile._core.plan import Plan
from halotile._cuda.gpu import WARP
from halotile._cuda.timing import kernel_seconds
from halotile._planning.calls import UserCall

_BUDGET = 0.02  # seconds for one measurement
# Between two right results, relative to the largest output: a few times what each may err by.
_TOLERANCES = {"float64": 1e-11, "float32": 5e-5, "float16": 2**-9, "bfloat16": 2**-6}


class Check:
    """Holds candidates to the result that the call gives as it stands."""

    def __init__(self, call: UserCall) -> None:
        self._out = call.run()
        self._expected = self._values().copy()
        self._finite = np.isfinite(self._expected)
        largest = float(np.abs(self._expected).max(where=self._finite, initial=0))
        element = element_of(arrays.as_output(self._out).dtype)
        if element.kind == "float":
            self._filler, self._allowed = math.nan, _TOLERANCES[element.name] * largest
        else:  # a sum near a half may round either way
            self._filler, self._allowed = 0, max(1, _TOLERANCES["float32"] * largest)

    def __call__(self, call: UserCall) -> None:
        """Run `call` once, and raise RuntimeError if its result is another."""
        self._out[...] = self._filler  # so that a cell which it misses is not right by chance
        call.given(out=self._out).run()
        values = self._values()
        with np.errstate(invalid="ignore", over="ignore"):
            near = np.abs(values - self._expected) <= self._allowed
        if wrong := np.count_nonzero(np.where(self._finite, ~near, np.isfinite(values))):
            raise RuntimeError(
                f"{wrong:,} of its {values.size:,} outputs differ from the call's own "
                f"by more than {self._allowed:.2g}"
            )

    def _values(self) -> Array:
        return cast(arrays.on_host(self._out, "the result"), float64)


def with_own_out(call: UserCall) -> UserCall:
    """The user's `out` may be an input too, which repeated calls would change."""
    if (out := call.arguments.get("out")) is None:
        return call
    return call.given(out=out.detach().clone() if arrays.is_tensor(out) else out.copy(order="K"))


def checked_seconds(call: UserCall, plan: Plan, check: Check) -> float:
    """`plan` is any plan for the call's machine."""
    if not plan.machine.is_emulated:
        check(call)
        return seconds(call, plan)
    from halotile import emulator

    with emulator.record() as reports:
        check(call)
    return sum(_estimate(report, plan) for report in reports)


def seconds(call: UserCall, plan: Plan) -> float:
    """By the clock on a CPU, and by CUDA events on a GPU."""
    if plan.machine.kind == "cpu":
        return timing.seconds_per_call(call.run, _BUDGET)
    return kernel_seconds(call.run)


def _estimate(report: Any, plan: Plan) -> float:
    """A bank conflict takes a turn as an instruction does."""
    turns = report.instructions + report.shared_bank_conflicts
    sectors = report.global_load_sectors + report.global_store_sectors
    warps = math.prod(report.grid) * ceil_div(math.prod(report.block), WARP)
    return float(plan.machine.seconds(turns, sectors, warps))
