"""`conv2d` and `Conv2d`."""

from typing import Any

from halotile._core import arrays
from halotile._core.elements import Array, element_of
from halotile._core.plan import Algorithm, Plan, as_algorithm
from halotile._ops.conv import pickling
from halotile._ops.conv.algorithms import OPERATION
from halotile._ops.conv.options import parse
from halotile._ops.conv.problem import ConvProblem, problem_of
from halotile._ops.conv.weights import Weights
from halotile._ops.devices import machine_for


class Conv2d:
    """A convolution layer that keeps its weights packed. It takes any batch and image size.

    The arguments are those of `conv2d`. The weights are copied, so later edits do not reach it.
    """

    __module__ = "halotile"  # pickles name the public path, which cannot move
    _KEPT = True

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
        self._weights = Weights(weight, bias, slope, self._options.groups, kept=self._KEPT)
        self._algorithm = as_algorithm(algorithm)
        self._device = None if device is None else str(device)
        machine = machine_for(device)
        if self._device and self._algorithm.name != "auto":
            OPERATION.method_for(self._algorithm, machine)

    def __call__(self, x: Any, out: Any = None) -> Any:
        array = arrays.as_array(x, "x")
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


class _OneCall(Conv2d):
    """It reads the caller's weights, and so is told that packing them costs time."""

    _KEPT = False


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
    array = arrays.as_array(x, "x")
    problem = _problem(layer, array, residual=False)
    if out is not None:
        problem = problem.writing(_destination(layer, problem, array, out).strides)
    return _plan(layer, problem)


def apply(layer: Conv2d, x: Array, out: Any = None, residual: Array | None = None) -> Array:
    """The filled result. `residual` has the type and the C order of a fresh one."""
    problem = _problem(layer, x, residual is not None)
    result = _destination(layer, problem, x, out)
    plan = _plan(layer, problem if out is None else problem.writing(result.strides))
    if result.size:
        batched = (x, result) if x.ndim == 4 else (x[None], result[None])
        plan.runner(batched[0], layer._weights, batched[1], residual)
    return result


def _problem(layer: Conv2d, x: Array, residual: bool) -> ConvProblem:
    filters = layer._weights.filters
    return problem_of(x.shape, x.strides, element_of(x.dtype), filters, layer._options, residual)


def _destination(layer: Conv2d, problem: ConvProblem, x: Array, out: Any) -> Array:
    shape = problem.result_shape[-x.ndim :]
    return arrays.destination(out, shape, problem.result_type, x, layer._weights.plain)


def _plan(layer: Conv2d, problem: ConvProblem) -> Plan:
    return OPERATION.plan(problem, machine_for(layer._device), layer._algorithm)
