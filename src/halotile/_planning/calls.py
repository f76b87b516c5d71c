"""A call that is to be explained or tuned, whichever operation it is of."""

import copy
import functools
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
from halotile._ops.rank import algorithms as rank_algorithms
from halotile._ops.rank import api as rank

_FUNCTIONS: list[tuple[Callable[..., Any], Callable[..., PlannedCall], Operation]] = [
    *(
        (function, functools.partial(conv.plan_function, kind), conv_algorithms.OPERATIONS[kind])
        for kind, function in conv.FUNCTIONS.items()
    ),
    (matvec.matvec, matvec.plan_matvec, matvec_algorithms.OPERATION),
    (filters.correlate, filters.plan_correlate, filter_algorithms.OPERATION),
    (filters.convolve, filters.plan_convolve, filter_algorithms.OPERATION),
    (filters.box_blur, filters.plan_box_blur, filter_algorithms.OPERATION),
    (filters.gaussian_blur, filters.plan_gaussian_blur, filter_algorithms.OPERATION),
    (rank.median_filter, rank.plan_median_filter, rank_algorithms.OPERATION),
    (rank.minimum_filter, rank.plan_minimum_filter, rank_algorithms.OPERATION),
    (rank.maximum_filter, rank.plan_maximum_filter, rank_algorithms.OPERATION),
]


class UserCall(NamedTuple):
    function: Any  # or a layer
    arguments: dict[str, Any]  # each by its name
    planner: Callable[..., PlannedCall]
    operation: Operation

    @property
    def name(self) -> str:
        return str((type(self.function) if self._is_layer else self.function).__name__)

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

    def given(self, **arguments: Any) -> "UserCall":
        return self._replace(arguments=self.arguments | arguments)

    def using(self, algorithm: Algorithm) -> "UserCall":
        if not self._is_layer:
            return self.given(algorithm=algorithm)
        # A copy, so that the user's layer keeps no weights that were packed for a loser.
        parts = conv.parts_of(copy.copy(self.function))
        return self._replace(function=conv.layer_of(parts._replace(algorithm=algorithm)))

    @property
    def _is_layer(self) -> bool:
        return isinstance(self.function, conv.Layer)


def bind(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> UserCall:
    choices = _FUNCTIONS
    if isinstance(function, conv.Layer):
        kind = conv.parts_of(function).options.kind
        choices = [(function, conv.plan_layer, conv_algorithms.OPERATIONS[kind])]
    for known, planner, operation in choices:
        if function is known:
            call = UserCall(function, {}, planner, operation)
            try:
                return call.given(**inspect.signature(function).bind(*args, **kwargs).arguments)
            except TypeError as error:
                raise TypeError(f"{call.name}(): {error}") from None
    names = ", ".join(known.__name__ for known, _, _ in _FUNCTIONS)
    given = function if callable(function) or isinstance(function, str) else type(function)
    raise TypeError(
        f"the first argument must be halotile's {names} or a layer such as Conv2d, not {given!r}"
    )
