"""`group_norm`, which is not public. Its caller has checked the shapes and types."""

import math
from typing import Any

from halotile._core import arrays
from halotile._core.elements import element_of
from halotile._core.plan import Operation, as_algorithm
from halotile._ops.binding import Binder, Inputs, Options
from halotile._ops.call import PlannedCall
from halotile._ops.devices import machine_for
from halotile._ops.group_norm.two_passes import METHOD, NormProblem

_OPERATION = Operation("group_norm", [METHOD])
_BINDER = Binder(_OPERATION, "x", "weight", "bias")


def group_norm(
    x: Any,
    groups: int,
    weight: Any,
    bias: Any,
    epsilon: float,
    activation: str | None = None,
    device: Any = None,
) -> Any:
    """`x` is (images, ..., channels). The activation is one that has no slope."""
    options = "auto", device, groups, epsilon, activation
    return _BINDER.run(plan_group_norm, options, (x, weight, bias), None)


def plan_group_norm(options: Options, inputs: Inputs, out: None) -> PlannedCall:
    algorithm, device, groups, epsilon, activation = options
    x = arrays.as_operand(inputs[0], "x")
    terms = [None if each is None else arrays.as_operand(each, "a term") for each in inputs[1:]]
    element, affine = (
        element_of(next(each for each in given if each is not None).dtype)
        for given in ([x], [*terms, x])
    )
    sizes = x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1], groups
    problem = NormProblem(*sizes, element, affine, epsilon, activation)
    plan = _OPERATION.plan(problem, machine_for(device, x, *terms), as_algorithm(algorithm))
    return PlannedCall(plan, (x, *terms), None, x.shape, element, plan.runner, plan.runner)
