"""`conv2d` and `Conv2d`."""

import copy
from typing import Any

from halotile._core import arrays
from halotile._core.elements import Array, element_of
from halotile._core.plan import Algorithm, Plan, as_algorithm
from halotile._core.threads import get_num_threads
from halotile._ops.conv import pickling
from halotile._ops.conv.algorithms import OPERATION
from halotile._ops.conv.options import parse
from halotile._ops.conv.problem import ConvProblem, problem_of
from halotile._ops.conv.weights import Weights
from halotile._ops.devices import machine_for, require


class Conv2d:
    """A convolution layer that keeps its weights packed. It takes any batch and image size.

    The arguments are those of `conv2d`. The weights are copied, so later edits do not reach it.
    """

    __module__ = "halotile"  # pickles name the public path, which cannot move
    _PREPARED = True

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str = "NCHW",
        activation: Any = None,
        algorithm: str | Algorithm = "auto",
        device: Any = None,
    ) -> None:
        self._options, slope = parse(stride, padding, dilation, groups, layout, activation)
        self._weights = Weights(weight, bias, slope, self._options.groups, prepared=self._PREPARED)
        self._algorithm = as_algorithm(algorithm)
        self._device = None if device is None else str(device)
        self._token = object()  # stands for all of the above, and keeps no weights alive
        machine = machine_for(device)
        if self._device and self._algorithm.name != "auto":
            OPERATION.method_for(self._algorithm, machine)

    def __call__(self, x: Any, out: Any = None) -> Any:
        array = arrays.as_operand(x, "x")
        return arrays.deliver(apply(self, array, out), out, like=x)

    def __repr__(self) -> str:
        outputs, inputs, height, width = self._weights.plain.shape
        options = self._options._replace(padding=self._options.padding or "same")  # type: ignore[arg-type]
        words = "".join(f", {name}={value!r}" for name, value in options._asdict().items())
        return f"Conv2d({inputs * options.groups}→{outputs}, {height}×{width}{words})"

    def __getstate__(self) -> dict[str, Any]:
        return pickling.state_of(self._weights, self._options, self._algorithm, self._device)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The device is not looked for until a call, so that a layer opens on any machine.
        self._weights, self._options, self._algorithm, self._device = pickling.restore(state)
        self._token = object()


class _OneCall(Conv2d):
    """It reads the caller's weights, and so is told that packing them costs time."""

    _PREPARED = False


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NCHW",
    activation: Any = None,
    algorithm: str | Algorithm = "auto",
    device: Any = None,
    out: Any = None,
) -> Any:
    """A convolution layer, with the meaning of `torch.nn.functional.conv2d`.

    `weight` is (Cout, Cin/groups, kH, kW). `layout`, "NCHW" or "NHWC", describes `x` and the
    result; `x` may lack the batch axis. `padding` is an int, (h, w), ((top, bottom), (left,
    right)), "valid" or "same". `activation` is None, "relu", "relu6", "silu" or ("leaky_relu",
    slope). To use the same weights again, `Conv2d` is faster.
    """
    layer = _OneCall(
        weight,
        bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        layout=layout,
        activation=activation,
        algorithm=algorithm,
        device=device,
    )
    return layer(x, out)


def describe_conv2d(x: Any, weight: Any, bias: Any = None, *, out: Any = None, **rest: Any) -> Plan:
    """The plan that `conv2d` would run."""
    return describe_layer(_OneCall(weight, bias, **rest), x, out)


def describe_layer(layer: Conv2d, x: Any, out: Any = None) -> Plan:
    """The plan that `layer(x, out)` would run."""
    array = arrays.as_operand(x, "x")
    problem = _problem(layer, array, residual=False)
    if out is not None:
        problem = problem.writing(_destination(layer, problem, array, out).strides)
    return _plan(layer, problem, array, out)


def apply(layer: Conv2d, x: Array, out: Any = None, residual: Array | None = None) -> Array:
    """The filled result. A `residual` must be just like a fresh one, or `Mismatch` is raised."""
    # Checking and planning would take as long as a small layer does.
    call = layer._token, type(x), x.shape, x.strides, x.dtype, residual is None, get_num_threads()
    if out is None and (shortcut := OPERATION.shortcuts.get(call)):
        shape, element, run = shortcut
        _check_residual(residual, shape, x)
        run(x, layer._weights, result := arrays.empty(shape, element), residual)
        return result
    problem = _problem(layer, x, residual is not None)
    _check_residual(residual, problem.result_shape, x)
    result = _destination(layer, problem, x, out)
    plan = _plan(layer, problem if out is None else problem.writing(result.strides), x, out)
    require(plan.machine)
    if result.size and x.ndim == 3:
        plan.runner(x[None], layer._weights, result[None], residual)
    elif result.size:
        plan.runner(x, layer._weights, result, residual)
        if out is None and problem.prepared and plan.machine.kind == "cpu":
            OPERATION.remember(call, (result.shape, problem.result_type, plan.runner))
    return result


class Mismatch(Exception):
    """A residual cannot be added inside the kernel."""


def _check_residual(residual: Array | None, shape: tuple[int, ...], x: Array) -> None:
    if residual is not None and not (
        residual.shape == shape and residual.dtype == x.dtype and residual.flags.c_contiguous
    ):
        raise Mismatch


def variant(layer: Conv2d, *, layout: str, activated: bool, evicted: bool) -> Conv2d:
    """For the PyTorch adapter: a layer on the same packed weights, whose result has x's type."""
    other = object.__new__(Conv2d)
    activation = layer._options.activation if activated else None
    vars(other).update(vars(layer), _token=object(), _weights=copy.copy(layer._weights))
    other._options = layer._options._replace(layout=layout, activation=activation)
    other._weights.facts = layer._weights.facts._replace(widens=False, evicted=evicted)
    return other


def _problem(layer: Conv2d, x: Array, residual: bool) -> ConvProblem:
    facts = layer._weights.facts
    return problem_of(x.shape, x.strides, element_of(x.dtype), facts, layer._options, residual)


def _destination(layer: Conv2d, problem: ConvProblem, x: Array, out: Any) -> Array:
    shape = problem.result_shape[-x.ndim :]
    return arrays.destination(out, shape, problem.result_type, x, layer._weights.plain)


def _plan(layer: Conv2d, problem: ConvProblem, x: Array, out: Any) -> Plan:
    weights = layer._weights
    machine = machine_for(layer._device, x, weights.plain, weights.bias, weights.slope, out)
    return OPERATION.plan(problem, machine, layer._algorithm)
