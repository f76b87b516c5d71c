"""A call that is to be explained or tuned, whichever operation it is of."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from halotile._core.plan import Algorithm, Operation, Plan, as_algorithm
from halotile._ops.call import PlannedCall
from halotile._ops.conv import algorithms as conv_algorithms
from halotile._ops.conv import api as conv
from halotile._ops.filters import algorithms as filter_algorithms
from halotile._ops.filters import api as filters
from halotile._ops.matvec import algorithms as matvec_algorithms
from halotile._ops.matvec import api as matvec

_FUNCTIONS: list[tuple[Callable[..., Any], Callable[..., PlannedCall], Operation]] = [
    (conv.conv2d, conv.plan_conv2d, conv_algorithms.OPERATION),
    (matvec.matvec, matvec.plan_matvec, matvec_algorithms.OPERATION),
    (filters.correlate, filters.plan_correlate, filter_algorithms.OPERATION),
    (filters.convolve, filters.plan_convolve, filter_algorithms.OPERATION),
    (filters.box_blur, filters.plan_box_blur, filter_algorithms.OPERATION),
    (filters.gaussian_blur, filters.plan_gaussian_blur, filter_algorithms.OPERATION),
]


class Call(NamedTuple):
    function: Any  # or a Conv2d
    arguments: dict[str, Any]  # each by its name
    planner: Callable[..., PlannedCall]
    operation: Operation

    @property
    def name(self) -> str:
        return "Conv2d" if self._is_layer else self.function.__name__

    @property
    def algorithm(self) -> Algorithm:
        """As it was asked for, which may be "auto"."""
        if self._is_layer:
            return conv.parts_of(self.function).algorithm
        return as_algorithm(self.arguments.get("algorithm", "auto"))

    def plan(self) -> Plan:
        return self.planned().plan

    def planned(self) -> PlannedCall:
        if self._is_layer:
            return self.planner(self.function, **self.arguments)
        return self.planner(**self.arguments)

    def run(self) -> Any:
        return self.function(**self.arguments)

    def given(self, **arguments: Any) -> "Call":
        return self._replace(arguments=self.arguments | arguments)

    def using(self, algorithm: Algorithm) -> "Call":
        if not self._is_layer:
            return self.given(algorithm=algorithm)
        # A copy, so that the user's layer keeps no weights that were packed for a loser.
        parts = conv.parts_of(copy.copy(self.function))
        return self._replace(function=conv.layer_of(parts._replace(algorithm=algorithm)))

    @property
    def _is_layer(self) -> bool:
        return isinstance(self.function, conv.Conv2d)


def bind(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    layer = (function, conv.plan_layer, conv_algorithms.OPERATION)
    for known, planner, operation in [layer] if isinstance(function, conv.Conv2d) else _FUNCTIONS:
        if function is known:
            call = Call(function, {}, planner, operation)
            try:
                return call.given(**inspect.signature(function).bind(*args, **kwargs).arguments)
            except TypeError as error:
                raise TypeError(f"{call.name}(): {error}") from None
    names = ", ".join(known.__name__ for known, _, _ in _FUNCTIONS)
    given = function if callable(function) or isinstance(function, str) else type(function)
    raise TypeError(f"the first argument must be halotile's {names} or a Conv2d, not {given!r}")
