"""One convolution, of any rank and direction: its shapes, types and options.

Algorithms see a 1-D layer as a 2-D one with one row, and a 2-D layer as one plane of a 3-D one.
Their arrays have a batch axis, and four axes in all, or five in 3-D.
"""

import math
from typing import NamedTuple

from halotile._core.elements import Element
from halotile._ops.conv.options import Kind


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

    @property
    def pointwise(self) -> bool:
        return self.taps == self.stride == 1 and self.before == self.after == 0

    def span(self, outputs: int) -> int:
        """The cells from the first to the last that so many neighbouring outputs read."""
        return (outputs - 1) * self.stride + self.window


class TransposedAxis(Axis):
    """Cell `i` adds to output `i·stride + t·dilation − before` with tap `t`.

    `after` is the padding less the output padding, so it may be negative.
    """

    @property
    def outputs(self) -> int:
        return max(0, self.span(self.size) - self.before - self.after)


class Strides(NamedTuple):
    """In bytes, whatever the layout."""

    image: int
    row: int
    pixel: int
    channel: int

    @property
    def has_planes(self) -> bool:
        """Whether neighbouring pixels lie closer together than neighbouring channels."""
        return abs(self.pixel) < abs(self.channel)


class WeightFacts(NamedTuple):
    """What a problem needs to know of the weights."""

    shape: tuple[int, ...]  # as the user gave it
    element: Element
    widens: bool  # whether their type may widen the result; a list's may not
    prepared: bool  # whether packed forms outlive the call, so that packing costs nothing
    evicted: bool = False  # whether other layers push them out of the caches between calls


class ConvProblem(NamedTuple):
    batch: int
    y: Axis
    x: Axis
    groups: int
    in_channels: int  # channels in one group
    out_channels: int
    layout: str  # "NCHW" or "NHWC", whatever the rank
    activation: str | None
    input_type: Element
    weight_type: Element
    result_type: Element
    sum_type: Element
    # On a CPU, strides decide only how tiles are moved. On a GPU they may change the algorithm.
    input_strides: Strides
    result_strides: Strides
    prepared: bool  # the weights are packed once, for many calls
    evicted: bool  # they come from memory, however small they are
    residual: bool  # an array just like the result is added before the activation
    kind: Kind = Kind(2)
    z: Axis = Axis(1)
    input_plane: int = 0  # the strides along z
    result_plane: int = 0

    @property
    def identity(self) -> list[str]:
        """The attributes that name it in the tuning file."""
        axes = ["z", "y", "x"] if self.kind.rank == 3 else ["y", "x"]
        types = ["input_type", "weight_type", "result_type"]
        return ["batch", *axes, "groups", "inputs", "outputs", "layout", *types, "prepared"]

    @property
    def stored_names(self) -> dict[str, str]:
        """The attribute behind each name that the tuning file spells differently."""
        return {"inputs": "in_channels", "outputs": "out_channels"}

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The spatial axes of the algorithms' arrays."""
        return (self.z, self.y, self.x) if self.kind.rank == 3 else (self.y, self.x)

    @property
    def taps(self) -> int:
        return self.z.taps * self.y.taps * self.x.taps

    @property
    def planes(self) -> int:
        """Of the result, in the whole batch."""
        return self.batch * self.z.outputs

    @property
    def pixels(self) -> int:
        """Likewise."""
        return self.planes * self.y.outputs * self.x.outputs

    @property
    def input_pixels(self) -> int:
        return self.batch * self.z.size * self.y.size * self.x.size

    @property
    def weights(self) -> int:
        return self.groups * self.out_channels * self.in_channels * self.taps

    @property
    def pointwise(self) -> bool:
        """Whether each output reads the pixel under it, and no other."""
        return self.x.pointwise and self.y.pointwise and self.z.pointwise

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self._shape([axis.size for axis in self.axes], self.groups * self.in_channels)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self._shape([axis.outputs for axis in self.axes], self.groups * self.out_channels)

    @property
    def flops(self) -> int:
        return 2 * (self.input_pixels if self.kind.transposed else self.pixels) * self.weights

    @property
    def bytes(self) -> int:
        return (
            self.input_pixels * self.groups * self.in_channels * self.input_type.size
            + self.weights * self.weight_type.size
            + self.pixels * self.groups * self.out_channels * self.result_type.size
        )

    @property
    def im2col_bytes(self) -> int:
        """The size of the whole column buffer, which only `im2col` builds."""
        return self.pixels * self.groups * self.in_channels * self.taps * self.sum_type.size

    def as_given(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The input's or the result's shape, without the row that a 1-D layer is given."""
        row = row_axis(self.layout == "NHWC")
        return shape[:row] + shape[row + 1 :] if self.kind.rank == 1 else shape

    def reading(self, strides: tuple[int, ...] | None) -> "ConvProblem":
        """The same problem, for an input with these NumPy strides. None is C order."""
        found, plane = _strides(self.input_shape, strides, self.input_type, self.layout)
        return self._replace(input_strides=found, input_plane=plane)

    def writing(self, strides: tuple[int, ...] | None) -> "ConvProblem":
        """Likewise, for a result."""
        found, plane = _strides(self.result_shape, strides, self.result_type, self.layout)
        return self._replace(result_strides=found, result_plane=plane)

    def _shape(self, sizes: list[int], channels: int) -> tuple[int, ...]:
        if self.layout == "NHWC":
            return self.batch, *sizes, channels
        return self.batch, channels, *sizes


def row_axis(channels_last: bool) -> int:
    """Where a 1-D layer's arrays get their one row."""
    return 1 if channels_last else 2


def _strides(
    shape: tuple[int, ...], strides: tuple[int, ...] | None, element: Element, layout: str
) -> tuple[Strides, int]:
    """And the stride along z, which is 0 unless there is that axis."""
    if strides is None:
        strides = tuple(element.size * math.prod(shape[a + 1 :]) for a in range(len(shape)))
    axes = list(zip(shape, (0, *strides)[-len(shape) :], strict=True))
    channels, channel = axes.pop(-1 if layout == "NHWC" else 1)
    # An axis of one cell may have any stride. Give it the one that makes it contiguous.
    channel = channel if channels > 1 else element.size
    follows = next((stride for size, stride in reversed(axes) if size > 1), channels * channel)
    found = []
    for size, stride in reversed(axes):
        found.append(follows if size == 1 else stride)
        follows = size * found[-1]
    pixel, row, *plane, image = found
    return Strides(image, row, pixel, channel), sum(plane)
