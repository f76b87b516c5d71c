"""A call is checked, planned and bound once. A later one of the same form only replays it.

first call   arguments → key → problem → plan → bound call ─┐
later calls  arguments → key ───────────────────────────────┴→ run
"""

import math
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array, dtype_of
from halotile._core.forms import form_of
from halotile._core.libraries import is_instance
from halotile._core.plan import Algorithm, Operation
from halotile._core.threads import get_num_threads
from halotile._ops import devices, operands
from halotile._ops.call import PlannedCall

Inputs: TypeAlias = tuple[Any, ...]
BoundCall: TypeAlias = Callable[[Inputs, Any], Any]  # (inputs, out) -> what the caller gets
# (algorithm, device, ...): all that shapes a call and is not among its arrays.
Options: TypeAlias = tuple[Any, ...]
Planner: TypeAlias = Callable[[Options, Inputs, Any], PlannedCall]

_MOST_CALLS = 512
_IMMUTABLE = (
    None | int | float | str | bytes | type | np.number | np.dtype | Algorithm | FunctionType
)
_SEQUENCES = (list, tuple, range)  # they differ from arrays in that they never widen a result


class Binder:
    """The bound calls of one function, or of one layer."""

    def __init__(self, operation: Operation, *names: str) -> None:
        self._operation, self._names = operation, names  # of the inputs, of which x is the first
        self._calls: dict[Hashable, BoundCall] = {}

    def run(self, planner: Planner, options: Options, inputs: Inputs, out: Any) -> Any:
        state = self._operation.generation, get_num_threads()
        try:
            bound = self._calls.get((options, state, form_of(out), *map(form_of, inputs)))
        except TypeError:  # an option is a list or an array
            bound = None
        if bound is None:
            return self._convert_and_run(planner, options, state, inputs, out)
        return bound(inputs, out)

    def plan(self, planner: Planner, options: Options, inputs: Inputs, out: Any) -> PlannedCall:
        """What `run` would bind."""
        return _planned(planner, options, inputs, *self._converted(options, inputs, out))

    def _converted(self, options: Options, inputs: Inputs, out: Any) -> tuple[Inputs, Any]:
        return operands.converted(self._operation, options, self._names, inputs, out)

    def _convert_and_run(
        self, planner: Planner, options: Options, state: Hashable, inputs: Inputs, out: Any
    ) -> Any:
        """For a first call, and for one whose form cannot be read from its arguments alone."""
        plain, target = self._converted(options, inputs, out)
        key: Any = (_frozen(options), state, form_of(target), *map(form_of, plain))
        if any(isinstance(each, _SEQUENCES) for each in inputs):
            key += tuple(map(type, inputs))
        if options[1] is not None:
            key += devices.implied_by(options[1], (*plain, target))
        if (bound := self._calls.get(key)) is None:
            bound = bind(call := _planned(planner, options, inputs, plain, target))
            if key[0] is not None and not call.is_heavy:
                if len(self._calls) >= _MOST_CALLS:
                    self._calls.clear()
                self._calls[key] = bound
        return arrays.deliver(bound(plain, target), out, like=inputs[0])


def bind(call: PlannedCall) -> BoundCall:
    devices.require(call.plan.machine)
    if call.plan.machine.kind == "cpu":
        return _on_cpu(call)
    from halotile._ops.gpu import bound

    return bound.bind(call)


def _planned(
    planner: Planner, options: Options, given: Inputs, plain: Inputs, out: Any
) -> PlannedCall:
    inputs = (a if isinstance(a, _SEQUENCES) else b for a, b in zip(given, plain, strict=True))
    return planner(options, tuple(inputs), out)


def _on_cpu(call: PlannedCall) -> BoundCall:
    shape, element, dtype = call.shape, call.element, dtype_of(call.element)
    fill = call.fill if math.prod(shape) else _fill_nothing

    def small(inputs: Inputs, out: None) -> Array:
        fill(*inputs, result := np.empty(shape, dtype))
        return result

    def large(inputs: Inputs, out: None) -> Array:
        fill(*inputs, result := arrays.empty(shape, element))
        return result

    def into(inputs: Inputs, out: Array) -> Array:
        if arrays.can_fill(arrays.as_output(out), *inputs):
            fill(*inputs, out)
        else:
            out[...] = large(inputs, None).view(out.dtype.newbyteorder("="))
        return out

    if call.out is not None:
        return into
    return small if math.prod(shape) * element.size < arrays.ALIGN_FROM else large


def _fill_nothing(*operands: Array) -> None:
    """The result is empty."""


def _frozen(options: Options) -> Options | None:
    """With tuples for lists. None if it holds what could change later, such as a tensor."""
    frozen = []
    for each in options:
        if isinstance(each, list | tuple):
            if (each := _frozen(tuple(each))) is None:
                return None
        elif not isinstance(each, _IMMUTABLE) and not _is_torch_constant(each):
            return None
        frozen.append(each)
    return tuple(frozen)


def _is_torch_constant(value: Any) -> bool:
    return is_instance(value, "torch", "device") or is_instance(value, "torch", "dtype")
