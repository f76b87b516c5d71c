"""The layers as classes, which keep their weights packed."""

from typing import Any, ClassVar

from halotile._core.plan import Algorithm, as_algorithm
from halotile._ops import tracers
from halotile._ops.binding import Binder, Inputs
from halotile._ops.call import PlannedCall
from halotile._ops.conv import calls, pickling
from halotile._ops.conv.algorithms import OPERATIONS
from halotile._ops.conv.calls import Parts
from halotile._ops.conv.options import Kind, parse
from halotile._ops.conv.weights import read
from halotile._ops.devices import machine_for

_OWN = (
    "_parts",
    "_choice",
    "_binder",
    "_named_algorithm",
    "_tensors",
)  # any other attribute is a subclass's


class Layer:
    """It takes any batch and image size. The weights are copied, so later edits do not reach it."""

    _KIND: ClassVar[Kind]

    def __call__(self, x: Any, out: Any = None, *, residual: Any = None) -> Any:
        """`residual` is just like the result, and is added before the activation."""
        if tracers.watch(x):
            parts, traced = self._parts, tracers.calls()
            if not traced.has_operator(x, self._named_algorithm, parts.device, out):
                return traced.untraced(Layer.__call__, self, x, out, residual=residual)
            return traced.layer(parts, self._tensors, x, residual, out)
        return self._binder.run(self._plan, self._choice, (x, residual), out)

    def __repr__(self) -> str:
        (first, second, *taps), options = self._parts.weights.facts.shape, self._parts.options
        channels = (first, second * options.groups)[:: 1 if self._KIND.transposed else -1]
        named = options._asdict() | {"padding": options.padding or "same"}
        if not self._KIND.transposed:
            del named["output_padding"]
        words = "".join(f", {name}={value!r}" for name, value in named.items())
        sizes = "{}→{}, ".format(*channels) + "×".join(map(str, taps))
        return f"{self._KIND.class_name}({sizes}{words})"

    def __getstate__(self) -> dict[str, Any]:
        others = {name: value for name, value in vars(self).items() if name not in _OWN}
        return pickling.state_of(self._parts) | ({"attributes": others} if others else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The device is not looked for until a call, so that a layer opens on any machine.
        self._assemble(pickling.restore(state, self._KIND))
        vars(self).update(state.get("attributes", {}))

    def _prepare(
        self, weight: Any, bias: Any, given: tuple[Any, ...], algorithm: Any, device: Any
    ) -> None:
        options, slope = parse(self._KIND, *given)
        weights = read(weight, bias, slope, options, prepared=True)
        algorithm, machine = as_algorithm(algorithm), machine_for(device)
        if device is not None and algorithm.name != "auto":
            OPERATIONS[self._KIND].method_for(algorithm, machine)
        self._assemble(Parts(weights, options, algorithm, None if device is None else str(device)))

    def _assemble(self, parts: Parts) -> None:
        self._parts, self._choice = parts, (parts.algorithm.name, parts.device)
        self._binder = Binder(OPERATIONS[self._KIND], "x", "residual")
        self._named_algorithm = parts.algorithm if parts.algorithm.knobs else parts.algorithm.name
        self._tensors = tracers.tensors_of(parts.weights.as_given())

    def _plan(self, choice: tuple[Any, ...], inputs: Inputs, out: Any) -> PlannedCall:
        return calls.of_layer(self._parts, inputs, out)


class Conv1d(Layer):
    """`conv1d`, with its weights copied and kept packed for any number of calls."""

    __module__ = "halotile"  # pickles name the public path, which cannot move
    _KIND = Kind(1)

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str = "NCL",
        activation: Any = None,
        algorithm: str | Algorithm = "auto",
        device: Any = None,
    ) -> None:
        given = stride, padding, dilation, groups, layout, activation
        self._prepare(weight, bias, given, algorithm, device)


class Conv2d(Layer):
    """`conv2d`, with its weights copied and kept packed for any number of calls."""

    __module__ = "halotile"
    _KIND = Kind(2)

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
        given = stride, padding, dilation, groups, layout, activation
        self._prepare(weight, bias, given, algorithm, device)


class Conv3d(Layer):
    """`conv3d`, with its weights copied and kept packed for any number of calls."""

    __module__ = "halotile"
    _KIND = Kind(3)

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str = "NCDHW",
        activation: Any = None,
        algorithm: str | Algorithm = "auto",
        device: Any = None,
    ) -> None:
        given = stride, padding, dilation, groups, layout, activation
        self._prepare(weight, bias, given, algorithm, device)


class ConvTranspose1d(Layer):
    """`conv_transpose1d`, with its weights copied and kept packed for any number of calls."""

    __module__ = "halotile"
    _KIND = Kind(1, transposed=True)

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str = "NCL",
        activation: Any = None,
        algorithm: str | Algorithm = "auto",
        device: Any = None,
    ) -> None:
        given = stride, padding, dilation, groups, layout, activation, output_padding
        self._prepare(weight, bias, given, algorithm, device)


class ConvTranspose2d(Layer):
    """`conv_transpose2d`, with its weights copied and kept packed for any number of calls."""

    __module__ = "halotile"
    _KIND = Kind(2, transposed=True)

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str = "NCHW",
        activation: Any = None,
        algorithm: str | Algorithm = "auto",
        device: Any = None,
    ) -> None:
        given = stride, padding, dilation, groups, layout, activation, output_padding
        self._prepare(weight, bias, given, algorithm, device)


class ConvTranspose3d(Layer):
    """`conv_transpose3d`, with its weights copied and kept packed for any number of calls."""

    __module__ = "halotile"
    _KIND = Kind(3, transposed=True)

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str = "NCDHW",
        activation: Any = None,
        algorithm: str | Algorithm = "auto",
        device: Any = None,
    ) -> None:
        given = stride, padding, dilation, groups, layout, activation, output_padding
        self._prepare(weight, bias, given, algorithm, device)


CLASSES: dict[Kind, Any] = {each._KIND: each for each in Layer.__subclasses__()}


def plan_layer(layer: Layer, x: Any, out: Any = None, *, residual: Any = None) -> PlannedCall:
    """What `layer(x, out, residual=residual)` would bind."""
    return layer._binder.plan(layer._plan, layer._choice, (x, residual), out)


def parts_of(layer: Layer) -> Parts:
    return layer._parts


def layer_of(parts: Parts) -> Layer:
    """It shares the weights, and what has been packed of them."""
    layer: Layer = object.__new__(CLASSES[parts.options.kind])
    layer._assemble(parts)
    return layer
