"""`conv2d` and `Conv2d`."""

from typing import Any

import numpy as np

from halotile._core.plan import Algorithm, as_algorithm
from halotile._ops.binding import Binder, Inputs
from halotile._ops.call import PlannedCall, describing
from halotile._ops.conv import calls, pickling
from halotile._ops.conv.algorithms import OPERATION
from halotile._ops.conv.options import Options, parse
from halotile._ops.conv.weights import SLOPE, Weights, read
from halotile._ops.devices import machine_for

_BINDER = Binder(OPERATION, "x", "weight", "bias", SLOPE)


class Conv2d:
    """A convolution layer that keeps its weights packed. It takes any batch and image size.

    The arguments are those of `conv2d`. The weights are copied, so later edits do not reach it.
    """

    __module__ = "halotile"  # pickles name the public path, which cannot move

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
        options, slope = parse(stride, padding, dilation, groups, layout, activation)
        weights = read(weight, bias, slope, options.groups, prepared=True)
        algorithm, machine = as_algorithm(algorithm), machine_for(device)
        if device is not None and algorithm.name != "auto":
            OPERATION.method_for(algorithm, machine)
        self._assemble(weights, options, algorithm, None if device is None else str(device))

    def __call__(self, x: Any, out: Any = None, *, residual: Any = None) -> Any:
        """`residual` is just like the result, and is added before the activation."""
        return self._binder.run(self._plan, self._choice, (x, residual), out)

    def __repr__(self) -> str:
        outputs, inputs, height, width = self._weights.plain.shape
        options = self._options._replace(padding=self._options.padding or "same")  # type: ignore[arg-type]
        words = "".join(f", {name}={value!r}" for name, value in options._asdict().items())
        return f"Conv2d({inputs * options.groups}→{outputs}, {height}×{width}{words})"

    def __getstate__(self) -> dict[str, Any]:
        return pickling.state_of(*parts_of(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The device is not looked for until a call, so that a layer opens on any machine.
        self._assemble(*pickling.restore(state))

    def _assemble(
        self, weights: Weights, options: Options, algorithm: Algorithm, device: str | None
    ) -> None:
        self._weights, self._options = weights, options
        self._algorithm, self._device = algorithm, device
        self._choice = algorithm.name, device
        self._binder = Binder(OPERATION, "x", "residual")  # its calls go when the layer does

    def _plan(self, choice: tuple[Any, ...], inputs: Inputs, out: Any) -> PlannedCall:
        return calls.of_layer(parts_of(self), inputs, out)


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
    options, slope = parse(stride, padding, dilation, groups, layout, activation)
    number, slopes = _split(slope)
    fixed = algorithm, device, options, number
    return _BINDER.run(calls.of_function, fixed, (x, weight, bias, slopes), out)


def plan_conv2d(x: Any, weight: Any, bias: Any = None, **keywords: Any) -> PlannedCall:
    """What `conv2d` would bind."""
    given = (conv2d.__kwdefaults__ or {}) | keywords
    algorithm, device, out = (given.pop(name) for name in ("algorithm", "device", "out"))
    options, slope = parse(**given)
    number, slopes = _split(slope)
    fixed = algorithm, device, options, number
    return _BINDER.plan(calls.of_function, fixed, (x, weight, bias, slopes), out)


def plan_layer(layer: Conv2d, x: Any, out: Any = None, *, residual: Any = None) -> PlannedCall:
    """What `layer(x, out, residual=residual)` would bind."""
    return layer._binder.plan(layer._plan, layer._choice, (x, residual), out)


describe_conv2d, describe_layer = describing(plan_conv2d), describing(plan_layer)


def parts_of(layer: Conv2d) -> calls.Parts:
    return calls.Parts(layer._weights, layer._options, layer._algorithm, layer._device)


def layer_of(parts: calls.Parts) -> Conv2d:
    """It shares the weights, and what has been packed of them."""
    layer = object.__new__(Conv2d)
    layer._assemble(*parts)
    return layer


def _split(slope: Any) -> tuple[Any, Any]:
    """A number is bound with the call, and an array is read by each."""
    return (
        (slope, None)
        if slope is None or isinstance(slope, int | float | np.number)
        else (None, slope)
    )
