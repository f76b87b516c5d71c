"""One convolution: its shapes, types and options."""

import functools
from typing import NamedTuple

from halotile._core.elements import Element, result_type, sum_type
from halotile._core.integers import ceil_div
from halotile._ops.conv.options import Options, Pair


class Axis(NamedTuple):
    """Output `o` reads cell `o·stride + t·dilation − before` with tap `t`."""

    size: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def window(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return max(0, (self.before + self.size + self.after - self.window) // self.stride + 1)

    def span(self, outputs: int) -> int:
        """The cells from the first to the last that so many neighbouring outputs read."""
        return (outputs - 1) * self.stride + self.window


class Strides(NamedTuple):
    """In bytes, whatever the layout."""

    image: int
    row: int
    pixel: int
    channel: int


class WeightFacts(NamedTuple):
    """What a problem needs to know of the weights."""

    shape: tuple[int, ...]  # (Cout, Cin/groups, kH, kW)
    element: Element
    widens: bool  # whether their type may widen the result; a list's may not
    prepared: bool  # whether packed forms outlive the call, so that packing costs nothing
    evicted: bool = False  # whether other layers push them out of the caches between calls


class ConvProblem(NamedTuple):
    batch: int
    y: Axis
    x: Axis
    groups: int
    inputs: int  # channels in one group
    outputs: int
    layout: str
    activation: str | None
    input_type: Element
    weight_type: Element
    result_type: Element
    sum_type: Element
    # Strides decide how tiles are moved, and never which algorithm runs or the order of a sum.
    input_strides: Strides
    result_strides: Strides
    prepared: bool  # the weights are packed once, for many calls
    evicted: bool  # they come from memory, however small they are
    residual: bool  # an array just like the result is added before the activation

    @property
    def taps(self) -> int:
        return self.y.taps * self.x.taps

    @property
    def pixels(self) -> int:
        """Of the result, in the whole batch."""
        return self.batch * self.y.outputs * self.x.outputs

    @property
    def weights(self) -> int:
        return self.groups * self.outputs * self.inputs * self.taps

    @property
    def pointwise(self) -> bool:
        """Whether each output reads the pixel under it, and no other."""
        return all(a.taps == a.stride == 1 and a.before == a.after == 0 for a in (self.y, self.x))

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self._shape(self.y.size, self.x.size, self.groups * self.inputs)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self._shape(self.y.outputs, self.x.outputs, self.groups * self.outputs)

    @property
    def flops(self) -> int:
        return 2 * self.pixels * self.weights

    @property
    def bytes(self) -> int:
        cells = self.batch * self.y.size * self.x.size * self.groups * self.inputs
        return (
            cells * self.input_type.size
            + self.weights * self.weight_type.size
            + self.pixels * self.groups * self.outputs * self.result_type.size
        )

    @property
    def im2col_bytes(self) -> int:
        """The size of the whole column buffer, which only `im2col` builds."""
        return self.pixels * self.groups * self.inputs * self.taps * self.sum_type.size

    def _shape(self, height: int, width: int, channels: int) -> tuple[int, ...]:
        if self.layout == "NHWC":
            return self.batch, height, width, channels
        return self.batch, channels, height, width

    def reading(self, strides: tuple[int, ...] | None) -> "ConvProblem":
        """The same problem, for an input with these NumPy strides. None is C order."""
        found = _strides(self.input_shape, strides, self.input_type, self.layout)
        return self._replace(input_strides=found)

    def writing(self, strides: tuple[int, ...] | None) -> "ConvProblem":
        """Likewise, for a result."""
        found = _strides(self.result_shape, strides, self.result_type, self.layout)
        return self._replace(result_strides=found)


@functools.lru_cache(maxsize=1024)
def problem_of(
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    element: Element,
    facts: WeightFacts,
    options: Options,
    residual: bool = False,
) -> ConvProblem:
    """The problem for an `x` of this shape, with a result in C order. None is C order for `x`."""
    layout = options.layout
    if len(shape) not in (3, 4):
        raise ValueError(f"x must have the axes {layout} or {layout[1:]}, but has shape {shape}")
    batch, height, width, channels = _in_nhwc_order(shape, layout, 1)
    outputs, inputs, *taps = facts.shape
    if channels != inputs * options.groups:
        raise ValueError(_channel_mismatch(shape, facts, options))
    paddings = options.padding or (None, None)
    y, x = map(_axis, (height, width), taps, options.stride, options.dilation, paddings)
    if options.padding and not (y.outputs and x.outputs):
        padded = "×".join(str(a.before + a.size + a.after) for a in (y, x))
        raise ValueError(
            f"the kernel spans {y.window}×{x.window} cells, dilation included, but the padded "
            f"image has only {padded}: pad it more, or use a smaller kernel"
        )
    result = result_type(element, facts.element if facts.widens else None)
    problem = ConvProblem(
        batch,
        y,
        x,
        groups=options.groups,
        inputs=inputs,
        outputs=outputs // options.groups,
        layout=layout,
        activation=options.activation,
        input_type=element,
        weight_type=facts.element,
        result_type=result,
        sum_type=sum_type(element, result),
        input_strides=_strides(shape, strides, element, layout),
        result_strides=Strides(0, 0, 0, 0),  # until its shape is known, below
        prepared=facts.prepared,
        evicted=facts.evicted,
        residual=residual,
    )
    return problem._replace(result_strides=_strides(problem.result_shape, None, result, layout))


def _axis(size: int, taps: int, stride: int, dilation: int, padding: Pair | None) -> Axis:
    axis = Axis(size, taps, stride, dilation)
    if padding is None:
        missing = max(0, axis.span(ceil_div(size, stride)) - size)
        padding = missing // 2, missing - missing // 2
    return axis._replace(before=padding[0], after=padding[1])


def _in_nhwc_order(values: tuple[int, ...], layout: str, batch: int) -> tuple[int, int, int, int]:
    n, a, b, c = (batch, *values)[-4:]
    return (n, a, b, c) if layout == "NHWC" else (n, b, c, a)


def _strides(
    shape: tuple[int, ...], strides: tuple[int, ...] | None, element: Element, layout: str
) -> Strides:
    if strides is None:
        strides = (element.size,)
        for size in shape[:0:-1]:
            strides = (strides[0] * size, *strides)
    batch, height, width, channels = _in_nhwc_order(shape, layout, 1)
    image, row, pixel, channel = _in_nhwc_order(strides, layout, 0)
    # An axis of one cell may have any stride. Give it the one that makes it contiguous.
    channel = channel if channels > 1 else element.size
    if width == 1:
        pixel = row if height > 1 else image if batch > 1 else channels * channel
    row = row if height > 1 else width * pixel
    return Strides(image if batch > 1 else height * row, row, pixel, channel)


def _channel_mismatch(shape: tuple[int, ...], facts: WeightFacts, options: Options) -> str:
    needed = facts.shape[1] * options.groups
    other = "NCHW" if options.layout == "NHWC" else "NHWC"
    fits = _in_nhwc_order(shape, other, 1)[3] == needed
    return (
        f"x of shape {shape} has {_in_nhwc_order(shape, options.layout, 1)[3]} channels in layout "
        f"{options.layout}, but weight of shape {facts.shape} with groups={options.groups} "
        f"needs {needed}" + (f': if x is {other}, pass layout="{other}"' if fits else "")
    )
