"""A call is checked, planned and bound once. A later one of the same form only replays it.

first call   arguments → key → problem → plan → bound call ─┐
later calls  arguments → key ───────────────────────────────┴→ run
"""

import math
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from halotile._core import arrays
from halotile._core.elements import Array
from halotile._core.forms import form_of
from halotile._core.libraries import is_instance
from halotile._core.plan import Algorithm, Operation
from halotile._core.threads import get_num_threads
from halotile._cpu.pool import Series
from halotile._ops import devices, operands
from halotile._ops.call import PlannedCall

Inputs: TypeAlias = tuple[Any, ...]
BoundCall: TypeAlias = Callable[[Inputs, Any], Any]  # (inputs, out) -> what the caller gets
# (algorithm, device, ...): all that shapes a call and is not among its arrays.
Options: TypeAlias = tuple[Any, ...]
Planner: TypeAlias = Callable[[Options, Inputs, Any], PlannedCall]

_MOST_KEYS = 1024  # a call has two: of its arguments, and of what they are converted to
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
        """There are at least two inputs. One that is None is absent."""
        key = (
            options,
            self._operation.generation,
            get_num_threads(),
            # Spelt out, which takes half as long as mapping over them all.
            form_of(inputs[0]),
            inputs[1] is None or form_of(inputs[1]),
            len(inputs) > 2 and tuple(map(form_of, inputs[2:])),
            out is None or form_of(out),
        )
        try:
            bound = self._calls.get(key)
        except TypeError:  # an option is a list or an array
            bound = None
        if bound is not None:
            return bound(inputs, out)
        # Planning and packing then ignore `np.seterr`, as the kernels do.
        with np.errstate(all="ignore"):
            return self._bound(planner, key, inputs, out)(inputs, out)

    def plan(self, planner: Planner, options: Options, inputs: Inputs, out: Any) -> PlannedCall:
        """What `run` would bind."""
        converted = operands.converted(self._operation, options, self._names, inputs, out)
        with np.errstate(all="ignore"):
            return _planned(planner, options, inputs, *converted)

    def _bound(self, planner: Planner, key: tuple[Any, ...], inputs: Inputs, out: Any) -> BoundCall:
        """For a first call, and for one that the forms of its arguments do not determine."""
        options, frozen = key[0], _frozen(key[0])
        plain, target = operands.converted(self._operation, options, self._names, inputs, out)
        machine = devices.implied_by(options[1], (*plain, target))
        sequences = tuple(isinstance(each, _SEQUENCES) for each in inputs)
        plain_key = (frozen, *key[1:3], machine, sequences, *map(form_of, (*plain, target)))
        if (bound := self._calls.get(plain_key)) is None:
            bound = bind(call := _planned(planner, options, inputs, plain, target))
            if frozen is None or call.is_heavy:
                return _with_operands(bound, plain, target)
            self._remember(plain_key, bound)
        if machine or not all(form_of(each) is not None for each in (*inputs, out)):
            return _with_operands(bound, plain, target)
        pairs = zip((*inputs, out), (*plain, target), strict=True)
        if places := [i for i, (a, b) in enumerate(pairs) if a is not b and type(b) is np.ndarray]:
            bound = _converting(bound, self._names, places)
        self._remember((frozen, *key[1:]), bound)
        return bound

    def _remember(self, key: Hashable, bound: BoundCall) -> None:
        for oldest in list(self._calls)[: -_MOST_KEYS + 1]:  # a copy, as other threads add too
            self._calls.pop(oldest, None)
        self._calls[key] = bound


def _with_operands(bound: BoundCall, plain: Inputs, target: Any) -> BoundCall:
    """For the one call whose arguments have been converted to these."""
    return lambda inputs, out: arrays.deliver(bound(plain, target), out, like=inputs[0])


def _converting(bound: BoundCall, names: Sequence[str], places: list[int]) -> BoundCall:
    """For arguments that are seen through NumPy arrays, as CPU tensors are. `out` is the last."""
    named = [(i, name) for i, name in enumerate(names) if i in places]
    converts_out = len(names) in places

    def run(inputs: Inputs, out: Any) -> Any:
        plain = list(inputs)
        for i, name in named:
            plain[i] = arrays.as_array(inputs[i], name)
        result = bound(tuple(plain), arrays.as_output(out) if converts_out else out)
        return arrays.deliver(result, out, like=inputs[0])

    return run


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
    allocate, is_empty = arrays.allocator(call.shape, call.element), not math.prod(call.shape)
    fill = _fill_nothing if is_empty else call.fill

    def fresh(inputs: Inputs, out: None) -> Array:
        fill(inputs, result := allocate())
        return result

    def into(inputs: Inputs, out: Array) -> Array:
        if arrays.can_fill(arrays.as_output(out), *inputs):
            fill(inputs, out)
        else:
            out[...] = fresh(inputs, None).view(out.dtype.newbyteorder("="))
        return out

    if call.out is not None:
        return into
    if is_empty or not (found := call.as_one_job()):
        return fresh
    run = Series([(found.job, range(len(call.inputs) + 1), found.constants)]).__call__

    def in_one_job(inputs: Inputs, out: None) -> Array:
        run(*inputs, result := allocate())
        return result

    return in_one_job


def _fill_nothing(inputs: Inputs, result: Array) -> None:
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
