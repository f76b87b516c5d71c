"""A call that has been checked and planned, and is ready to be bound."""

from collections.abc import Callable
from typing import Any, NamedTuple

from halotile._core import arrays
from halotile._core.elements import Array, Element
from halotile._core.plan import Plan
from halotile._cpu.pool import Job


class OneJob(NamedTuple):
    """A call on a CPU that is no more than `job(*inputs, result, *constants)`."""

    job: Job
    constants: tuple[Array, ...]


class PlannedCall(NamedTuple):
    """No element has been read. `fill` and `record` hold no array that a later call replaces."""

    plan: Plan
    inputs: tuple[Any, ...]  # x first. Each is a NumPy array, a DeviceArray or None.
    out: Any  # likewise
    shape: tuple[int, ...]  # of the result
    element: Element
    # On a CPU: fill(inputs, result). The result is native, aligned, not empty and no input's.
    # It has the strides of `out`, or C order.
    fill: Callable[..., None]
    # On a GPU: record(recorder, *inputs, result), with Views in the place of the arrays.
    record: Callable[..., None]
    is_heavy: bool = False  # those two hold so many values that the bound call is not kept
    as_one_job: Callable[[], OneJob | None] = lambda: None  # what `fill` does, if that is all


def checked_out(out: Any, shape: tuple[int, ...], element: Element) -> Any:
    """The argument `out`, as an operand."""
    if out is None:
        return None
    array = arrays.as_output(out)
    arrays.check_like_result(array, "out", shape, element)
    return array


def describing(planner: Callable[..., PlannedCall]) -> Callable[..., Plan]:
    """A function of the same arguments that gives only the plan."""
    return lambda *args, **kwargs: planner(*args, **kwargs).plan
