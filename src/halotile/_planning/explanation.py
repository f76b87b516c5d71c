"""`halotile.explain`, and the public face of a plan."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from halotile._core import plan as core
from halotile._ops.call import PlannedCall
from halotile._planning import calls, copies, facts

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Launch:
    """One CUDA kernel launch. Sizes are (x, y, z)."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int  # per block


class Plan:
    """How a call will run. Print it for the tiles and the traffic."""

    __slots__ = ("_copies", "_plan")

    def __init__(self, call: PlannedCall) -> None:
        self._plan = call.plan  # the very one that the call runs
        self._copies = copies.later(call)

    @property
    def algorithm(self) -> core.Algorithm:
        """With its knobs resolved. Pass it as `algorithm=` to get this plan again."""
        return self._plan.algorithm

    @property
    def reason(self) -> str:
        """Why this algorithm. It holds the word "tuned" if `tune` chose it."""
        return self._plan.reason

    @property
    def flops(self) -> int:
        """Twice the multiply-adds of the direct sum, whatever the algorithm saves."""
        return int(self._plan.problem.flops)

    @property
    def scratch_bytes(self) -> int:
        """Working memory beside the operands and the result: for each thread, on a CPU."""
        return self._plan.schedule.scratch_bytes

    @property
    def launches(self) -> tuple[Launch, ...]:
        """The algorithm's own, in their order. A CPU's plan has none."""
        return tuple(Launch(e.grid, e.block, e.shared_bytes) for e in self._plan.schedule.launches)

    def plot(self) -> "Figure":
        """A picture of the tiles. It needs matplotlib, and no display."""
        from halotile._planning import pictures

        return pictures.figure(self._plan)

    def __repr__(self) -> str:
        return facts.text(facts.facts(self._plan) + self._copies())


def explain(function: Any, /, *args: Any, **kwargs: Any) -> Plan:
    """The plan of `function(*args, **kwargs)`, for one of halotile's operations or a `Conv2d`.

    It runs nothing, compiles nothing and needs no GPU: where `device="cuda"` finds none, an sm_80
    is assumed. A request that cannot be planned raises the error that the call would raise.
    """
    return Plan(calls.bind(function, args, kwargs).planned())
